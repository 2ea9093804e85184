"""Subtitles, as SRT or WebVTT: what is said, without numbers, times or styles."""

import html
import re
from collections.abc import Iterator

from xlnet_retrieval.corpus.formats.builder import Content
from xlnet_retrieval.corpus.formats.text.lines import Edit, edited, lines_of
from xlnet_retrieval.corpus.places import input_error
from xlnet_retrieval.corpus.source import Source
from xlnet_retrieval.text import composed

_TIME = r"(?:[0-9]{1,4}:){1,2}[0-9]{1,2}(?:[.,][0-9]{1,3})?"
_TIMING = re.compile(rf"[ \t]*+({_TIME})[ \t]*+--?>[ \t]*+({_TIME})")
_VOICE = re.compile(r"<v(?:\.[\w.-]++)? ([^<>]++)>")
_STYLE = re.compile(r"</?(?:[biucv]|font|lang|ruby|rt)\b[^<>]*+>|<[0-9:.]++>|\{\\[^{}]*+\}")
_PAUSE = 2.0  # seconds of silence that end a paragraph


def read_subtitles(source: Source, text: str) -> Content:
    is_vtt = text.startswith("WEBVTT")
    content = edited(text, edits=_edits(text, is_vtt))
    if text.strip() and not is_vtt and not content.text:
        cause = "it has no line of times, such as 00:00:01,000 --> 00:00:04,000, with text below"
        raise input_error(source.path, f"{cause}. If it is plain text, give --format txt")
    return content


def _edits(text: str, is_vtt: bool) -> Iterator[Edit]:
    """Cut every line but those of a cue, so that a sentence runs on from one cue to the next."""
    in_cue, paused, ended = False, False, 0.0
    last = speaker = ""
    for start, end, line in lines_of(text):
        shown = ""
        if timing := _TIMING.match(line):
            paused |= _seconds(timing[1]) - ended > _PAUSE
            in_cue, ended = True, _seconds(timing[2])
        elif not line and is_vtt:  # what follows is a note, a style or the name of a cue
            in_cue = False
        elif in_cue and not (line.strip().isdigit() and _TIMING.match(text, end)):
            parts = [speaker, *_VOICE.split(line)]
            for name, said in zip(map(_plain, parts[::2]), map(_plain, parts[1::2]), strict=True):
                # Live captions roll: each cue repeats the last line of the one before.
                if not said or (is_vtt and not paused and (name, said) == (speaker, last)):
                    continue
                if last and (name != speaker or (paused and last[-1] in ".!?…。")):
                    shown += "\n"
                shown += f"{said}\n" if name == speaker else f"{name}: {said}\n"
                last, speaker, paused = said, name, False
        yield Edit(start, end, shown)


def _plain(written: str) -> str:
    return " ".join(composed(html.unescape(_STYLE.sub("", written))).split())


def _seconds(time: str) -> float:
    parts = reversed(time.replace(",", ".").split(":"))
    return float(sum(float(part) * 60**place for place, part in enumerate(parts)))
