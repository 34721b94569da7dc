from undermap.cli.main import main

main()
