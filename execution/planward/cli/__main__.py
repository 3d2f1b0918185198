from planward.cli import main

main(prog_name="planward")
