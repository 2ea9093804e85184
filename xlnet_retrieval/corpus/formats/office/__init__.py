"""Word, PowerPoint, Excel and OpenDocument files: zip archives of XML parts."""
