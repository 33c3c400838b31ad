"""When each rank ran, and where its time went. Times are whole nanoseconds until they are shown."""
