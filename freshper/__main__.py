from freshper.cli import main

main()
