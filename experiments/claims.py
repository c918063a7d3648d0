"""The stored results, and the one rule by which they decide a claim."""

import math
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from IPython.display import Markdown
from scipy import optimize, stats

from cdsr.evaluation.results import compute_paired_difference

RESULTS = Path(__file__).parents[1] / "nbs" / "experiments" / "results"
REPRODUCED, NOT_RESOLVED, CONTRADICTED = "reproduced", "not resolved", "contradicted"


def read_results(name: str) -> pd.DataFrame:
    """One of the result files."""
    return pd.read_csv(RESULTS / f"{name}.csv", dtype={"kernel": str})


def pivot_by_seed(rows: pd.DataFrame, metric: str = "psnr") -> pd.DataFrame:
    """A row for each seed and a column for each variant, averaged over whatever else varies."""
    return rows.pivot_table(metric, "seed", "variant", sort=False)


def compute_detectable_effect(differences: pd.Series, power: float = 0.8) -> float:
    """The smallest true effect that a two-sided paired t-test at the 5% level detects with probability `power`."""
    count = len(differences)
    threshold = stats.t.ppf(0.975, count - 1)
    noncentrality = optimize.brentq(lambda x: stats.nct.sf(threshold, count - 1, x) - power, 0, 2 * threshold + 5)
    return float(noncentrality * differences.std() / math.sqrt(count))


@dataclass(frozen=True)
class Claim:
    """A statement, the paper's figure for it, the measured one, and the verdict."""

    statement: str
    published: str
    measured: str
    verdict: str
    detectable_effect: str = "n/a"


def classify_claim(
    statement: str, higher: pd.Series, lower: pd.Series, published: str = "", margin: float = 0, digits: int = 3
) -> Claim:
    """Test that `higher` exceeds `lower` by more than `margin`, by Student's 95% interval over the paired seeds."""
    difference = compute_paired_difference(higher, lower.loc[higher.index])
    verdict = REPRODUCED if difference.low > margin else CONTRADICTED if difference.high < margin else NOT_RESOLVED
    mean, low, high = (f"{value:+.{digits}f}" for value in (difference.mean, difference.low, difference.high))
    effect = compute_detectable_effect(higher - lower)
    return Claim(statement, published, f"{mean} ({low} to {high})", verdict, f"{effect:.{digits}f}")


def format_claims(claims: list[Claim]) -> Markdown:
    """A table of the resolved `claims`, and one of the others with the smallest effect that each test could detect."""
    header = ["the paper's", "measured"]
    resolved = [["resolved claim", *header, "verdict"]]
    unresolved = [["unresolved claim", *header, "smallest detectable effect"]]
    for claim in claims:
        if claim.verdict == NOT_RESOLVED:
            unresolved.append([claim.statement, claim.published, claim.measured, claim.detectable_effect])
        else:
            resolved.append([claim.statement, claim.published, claim.measured, f"**{claim.verdict}**"])
    tables = [[rows[0], ["---"] * 4, *rows[1:]] for rows in (resolved, unresolved) if len(rows) > 1]
    return Markdown("\n\n".join("\n".join(f"| {' | '.join(row)} |" for row in table) for table in tables))
