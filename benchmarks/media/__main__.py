from benchmarks.media import measure
from benchmarks.rows import table

if __name__ == "__main__":
    print(table(measure()))
