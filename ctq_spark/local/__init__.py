"""What a Spark session on this machine is started from: Java, jars and Python workers."""
