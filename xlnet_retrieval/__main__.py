from xlnet_retrieval.cli import main

main(prog_name="xlnet-retrieve")
