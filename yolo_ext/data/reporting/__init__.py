"""The summary and the contact sheet of a written dataset."""
