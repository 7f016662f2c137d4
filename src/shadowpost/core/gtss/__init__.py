"""The GTSS paper's sharing by a matrix."""
