from fixcore.cli import main

main(prog_name="fixcore")
