"""From a user's file to checked samples, and tables on their way out."""
