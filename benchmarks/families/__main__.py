from benchmarks.families import measure
from benchmarks.rows import table

if __name__ == "__main__":
    print(table(row for rows in measure().values() for row in rows))
