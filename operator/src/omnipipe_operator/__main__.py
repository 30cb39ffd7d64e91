from omnipipe_operator.cli import main

main()
