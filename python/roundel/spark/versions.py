"""The PySpark in use. The extra leaves it out, since pip would install one over a vendor's."""

import re

_ADVICE = (
    "On a cluster that has Spark, start the program with its spark-submit; elsewhere run: "
    "pip install 'pyspark>=3.5'"
)

try:
    import pyspark
except ModuleNotFoundError as error:
    if error.name != "pyspark":
        raise
    raise ModuleNotFoundError(f"Roundel's Spark API needs PySpark. {_ADVICE}", name="pyspark") from None

# Vendors add to it, as in 3.5.0+amzn.1.
PYSPARK = tuple(int(number) for number in re.findall(r"\d+", pyspark.__version__)[:2])

if PYSPARK < (3, 5):
    raise ImportError(
        f"Roundel's Spark API needs PySpark 3.5 or later, and {pyspark.__file__} is {pyspark.__version__}. "
        f"{_ADVICE}"
    )
