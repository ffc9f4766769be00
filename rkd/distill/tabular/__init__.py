"""The recipe for tables: label-hearing networks and boosted trees, distilled into one student."""
