"""Each kernel's statistics, and the ranks whose kernels are slow, straight from a recording's Parquet files.

    spark-submit spark_statistics.py /shared/run.longpole

Prints a line of JSON for each recording. It must be sealed, and all workers must see it.
"""

import argparse
import json

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as sql


def kernels_of(spark: SparkSession, recording: str) -> DataFrame:
    """Ids hold within a part, so every join is on the part too."""

    def table(name: str) -> DataFrame:
        return spark.read.parquet(f"{recording}/{name}")

    names = table("names").where("domain = 'KERNEL_DISPATCH'").selectExpr("part", "id as name", "name as kernel")
    processes = table("processes").selectExpr("part", "id as process", "host", "rank")
    lanes = table("lanes").selectExpr("part", "id as lane", "process").join(processes, ["part", "process"])
    spans = table("spans").select("part", "lane", "name", "duration_ns")
    return spans.join(sql.broadcast(names), ["part", "name"]).join(sql.broadcast(lanes), ["part", "lane"])


def statistics(kernels: DataFrame) -> DataFrame:
    """Under the keys of `longpole report --format json`."""
    figures = kernels.groupBy(sql.col("kernel").alias("name")).agg(
        sql.count("*").alias("calls"),
        sql.sum("duration_ns").alias("total_ns"),
        sql.min("duration_ns").alias("min_ns"),
        sql.max("duration_ns").alias("max_ns"),
        sql.mean("duration_ns").alias("mean_ns"),
        sql.coalesce(sql.stddev("duration_ns"), sql.lit(0.0)).alias("stddev_ns"),
    )
    return figures.orderBy(sql.desc("total_ns"), "name")


def stragglers(kernels: DataFrame, least_ratio: float) -> DataFrame:
    """Communication is left out: those kernels are longest on the ranks that wait."""
    computing = kernels.where(sql.col("rank").isNotNull() & ~sql.col("kernel").rlike("(?i)[nr]ccl|msccl|shmem"))
    ranks = computing.groupBy("rank", "host").agg(sql.sum("duration_ns").alias("total_ns"))
    median = ranks.agg(sql.median("total_ns").alias("median_ns"))
    compared = ranks.crossJoin(median).withColumn("times_median", sql.try_divide("total_ns", "median_ns"))
    return compared.where(sql.col("times_median") >= least_ratio).orderBy(sql.desc("times_median"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("recordings", nargs="+")
    parser.add_argument("--master", help="without spark-submit, such as local[8]")
    parser.add_argument("--ratio", type=float, default=1.2, help="a straggler's kernel time over the median rank's")
    options = parser.parse_args()
    builder = SparkSession.builder.appName("longpole statistics")
    # A part's name is text, even where it looks like a number or a date.
    builder = builder.config("spark.sql.sources.partitionColumnTypeInference.enabled", "false")
    with (builder.master(options.master) if options.master else builder).getOrCreate() as spark:
        for recording in options.recordings:
            kernels = kernels_of(spark, recording)
            tables = {"kernels": statistics(kernels), "stragglers": stragglers(kernels, options.ratio)}
            print(json.dumps({key: [row.asDict() for row in table.collect()] for key, table in tables.items()}))


if __name__ == "__main__":
    main()
