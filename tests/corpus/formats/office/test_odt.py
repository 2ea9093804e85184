from office_files import odt, with_parts

STYLES = """
  <style:style style:name="Title" style:family="paragraph"/>
  <style:style style:name="P1" style:family="paragraph" style:parent-style-name="Title"/>
  <style:style style:name="Anhang" style:family="paragraph" style:default-outline-level="1"
    style:list-style-name=""/>
  <text:outline-style style:name="Outline">
    <text:outline-level-style text:level="1" style:num-format="1" text:start-value="7"
      style:num-prefix="Article "/>
    <text:outline-level-style text:level="2" style:num-format="1" text:display-levels="2"/>
  </text:outline-style>
  <text:list-style style:name="Steps">
    <text:list-level-style-number text:level="1" style:num-format="a" style:num-suffix=")"/>
    <text:list-level-style-bullet text:level="2"/>
  </text:list-style>"""


def p(text):
    return f"<text:p>{text}</text:p>"


def test_headings_have_their_levels_and_numbers(read):
    body = '<text:p text:style-name="P1">Lease</text:p>' + "".join(
        f'<text:h text:outline-level="{level}" text:style-name="{style}">Rent</text:h>'
        for level, style in [(1, ""), (2, ""), (2, ""), (1, "Anhang"), (1, ""), (2, "")]
    )
    document = read("a.odt", odt(body, STYLES)).only
    assert document.title == "Lease"
    assert [(s.level, s.heading.removesuffix(" Rent")) for s in document.sections] == [
        *((1, "Article 7"), (2, "7.1"), (2, "7.2"), (1, "Rent"), (1, "Article 8"), (2, "8.1"))
    ]


def test_lists_nest_continue_and_restart(read):
    def steps(inner, attributes=""):
        item = f"<text:list-item>{inner}</text:list-item>"
        return f'<text:list text:style-name="Steps" {attributes}>{item}</text:list>'

    body = steps(p("Close") + steps(p("Slowly")), 'xml:id="first"')
    body += steps(p("Wait"), 'text:continue-numbering="true"') + steps(p("Open"))
    body += steps(p("Drain"), 'text:continue-list="first"')
    text = read("a.odt", odt(body, STYLES)).only.text
    assert text == "a) Close\n  - Slowly\nb) Wait\na) Open\nc) Drain"


def test_every_cell_stands_in_its_column(read):
    body = f"""<table:table><table:table-header-rows><table:table-row>
      <table:table-cell table:number-columns-repeated="2"/><table:table-cell>{p("Most")}
      </table:table-cell></table:table-row></table:table-header-rows><table:table-row>
      <table:table-cell table:number-rows-spanned="2" table:number-columns-spanned="2">{p("Tank")}
      </table:table-cell><table:covered-table-cell/><table:table-cell>{p("1")}</table:table-cell>
      </table:table-row><table:table-row><table:covered-table-cell/><table:covered-table-cell/>
      <table:table-cell>{p("2")}</table:table-cell></table:table-row></table:table>"""
    assert read("a.odt", odt(body)).only.text == "\t\tMost\nTank\t\t1\nTank\t\t2"


def test_text_is_found_wherever_it_is_kept(read, caplog):
    body = f"""<text:tracked-changes>{p("Deleted")}</text:tracked-changes>
      <text:table-of-content>{p("Contents")}</text:table-of-content>
      <text:p>Hi<text:span>gh</text:span><text:note><text:note-citation>1</text:note-citation>
      <text:note-body>{p("A note")}</text:note-body></text:note><text:s text:c="999999999"/>water
      <draw:frame><draw:text-box>{p("A box")}</draw:text-box></draw:frame>
      <draw:frame><draw:object xlink:href="./Object 1"/></draw:frame>
      <office:annotation><dc:creator>Ada</dc:creator>{p("A comment")}</office:annotation>
      </text:p>"""
    footer = p("Draft <text:page-number>1</text:page-number>") * 2

    text = read("a.odt", odt(body, pages=footer)).only.text

    assert text.split("\n\n") == ["High water", "A note", "A box", "A comment", "Draft"]
    assert "a.odt: embedded objects were left out: Object 1" in caplog.text


def test_a_password_is_named(read):
    manifest = {"META-INF/manifest.xml": "<m><file-entry><encryption-data/></file-entry></m>"}
    assert "it needs a password" in read("a.odt", with_parts(odt(""), manifest)).fault


def test_the_manifest_may_have_the_dtd_that_openoffice_wrote(read):
    manifest = {"META-INF/manifest.xml": '<!DOCTYPE m PUBLIC "-//OpenOffice.org//EN" "M.dtd"><m/>'}
    assert read("a.odt", with_parts(odt(p("Kite")), manifest)).only.text == "Kite"
