"""What people and programs do from outside a run: inspect, go back, edit, oversee."""
