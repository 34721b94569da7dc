from undermap.cli.command import Command

COMMAND = Command("doctor", "doctor", "Try each outside service, and say what to do about failures.", None, ())
