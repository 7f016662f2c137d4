"""The experiments of the GTSS and PD-Stega papers, and our schemes beside theirs."""
