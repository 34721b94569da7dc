from undermap.cli import main

main()
