"""What a posterior says about rows, new or fitted."""
