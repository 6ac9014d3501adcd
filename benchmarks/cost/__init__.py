"""What a step costs in time and memory, beside AdamW in the same framework."""
