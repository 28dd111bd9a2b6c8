"""The ground floor: lanes, random streams, compiling, threads and devices. It takes and gives plain arrays."""
