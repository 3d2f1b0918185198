"""What a call may have to wait for. All workers share these limits, through values in the store."""
