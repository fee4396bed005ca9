"""What a run leaves and shows: its folder, its summary and its monitors."""
