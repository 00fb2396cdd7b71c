"""Which ways of writing a mathematical answer mean the same. Each line is an answer, then its reference."""

import pytest

from airflow_compass.scoring.maths.equality import equal

EQUAL = {
    "plain text": r"""
        -1 + exp(16) | e^{16}-1
        x² + 1 | x^2+1
        x³ − 2x | x^3-2x
        10⁻³ | 0.001
        ln(2) | \ln 2
        2 ln 3 | \ln 9
        log2(8) | 3
        log_2(5) | \log_2 5
        4√3 | 4\sqrt{3}
        √3/2 | \frac{\sqrt3}{2}
        √12 | 2\sqrt3
        (1 + √5)/2 | \frac{1+\sqrt{5}}{2}
        sqrt(2 + sqrt(3)) | \sqrt{2+\sqrt{3}}
        2sqrt(x) | 2\sqrt{x}
        ∛27 | 3
        12 pi | 12\pi
        3π/4 | \frac{3\pi}{4}
        2**10 | 1024
        2^10 | 1024
        2^-3 | \frac18
        e^(2*(x+1)) | e^{2x+2}
        x**2 - 3*x + 2 | (x-1)(x-2)
        sin(x) + cos(x) | \cos x + \sin x
        3 × 10^8 | 300000000
        3.2 x 10^-4 | 0.00032
        1.5e3 | 1500
        2(3) | 6
        5! | 120
        3 - 4i | -4i+3
        (1+i)^2 | 2i
        0.\overline{3} | \frac13
        0.333333 | \frac13
        .5 | \frac12
        five | 5
        abs(-3) | 3
        \sin 30^\circ | \frac12
        \frac{1}{\sqrt{2}} | \frac{\sqrt2}{2}
        (\sqrt2+1)(\sqrt2-1) | 1
        \sqrt{3+2\sqrt2} | 1+\sqrt2
        \sqrt{2} \approx 1.41 | \sqrt2
        0.5x | \frac{x}{2}
        \binom{5}{2} | 10
    """,
    "mixed numbers": r"""
        1 1/4 | \frac{5}{4}
        -2 1/2 | -2.5
        1¾ | 1.75
        3 ½ hours | 7/2
        2 and 1/3 | \frac73
        2\frac{1}{2} | 2.5
        -1\dfrac14 | -1.25
        2\frac{\pi}{3} | \frac{2\pi}{3}
        7/2 | 3\tfrac{1}{2}
    """,
    "units": r"""
        4√3 cm² | 4\sqrt{3}
        5 m | 5
        5m | 5 \text{ m}
        5 metres | 5\,\mathrm{m}
        12 pi square inches | 12\pi
        36π cm^3 | 36\pi
        9.8 m/s^2 | 9.8
        60 miles per hour | 60 \text{ mph}
        15 | 15\mbox{ cm}^2
        15 square centimeters | 15\text{ cm}^2
        \frac{3}{4} \text{ of the cake} | 0.75
        24 ways | 24
        7 men | 7
        3 times | 3
        \$18.90 | 18.9
        30^\circ | 30
        30 degrees | 30^{\circ}
        25°C | 25
        40\% | 40
        12.5% | 12.5
        40 percent | 0.4
        4:30 \text{ p.m.} | 4:30
        4:30 PM | \text{4:30 p.m.}
        5th | 5
        12个 | 12
        2 m + 3 | 3+2m
        2 m | m+m
        x = 5 cm | 5
    """,
    "scales and bases": r"""
        3 \text{ million} | 3000000
        3 million | 3,000,000
        2.5 billion dollars | 2500000000
        2 hundred thousand | 200000
        3000 | 3 \text{ thousand}
        3万 | 30000
        41_8 | 41_{8}
        41₈ | 41_8
        41 | 41_8
        41 (base 8) | 41_8
        1,000 | 1000
        10000 | 10{,}000
        1\,000\,000 | 10^6
        1,\!250.5 | 1250.50
    """,
    "intervals": r"""
        0 < x < 12.5 | (0, 12.5)
        x<3 | (-\infty,3)
        3 > x | (-\infty,3)
        x >= -2 | [-2, \infty)
        5 \geq t > 1 | (1,5]
        (2, +∞) | x > 2
        x \le -1 \text{ or } x > 4 | (-\infty,-1] \cup (4,\infty)
        (4, inf) U (-inf, -1] | (-\infty,-1] \cup (4,\infty)
        x > 1 and x ≤ 3 | (1, 3]
        x \neq 2 | (-\infty,2)\cup(2,\infty)
        \{x \mid 0 \le x < 1\} | [0,1)
        x \in [-1,4] | [-1,4]
        [-1, 6] | x \in [-1,6]
        x < 0 or x = 1 | \{1\} \cup (-\infty, 0)
        all real numbers | (-\infty,\infty)
        -\frac12 < a \le \sqrt2 | \left(-0.5, \sqrt{2}\right]
        2x + y < 4 | 4 - y > 2x
    """,
    "lists and points": r"""
        x = 3, x = -3 | -3, 3
        x = 2 or x = 3 | 2, 3
        x_1 = 3, x_2 = 2 | 2,3
        ±3 | -3, 3
        x = \pm 3 | 3, -3
        1 + \sqrt{7}, 1 - \sqrt{7} | 1 \pm \sqrt{7}
        1728, 1331 | 1331 and 1728
        \{7, 3, 5\} | 3, 5, 7
        1, 2, and 3 | \{1,2,3\}
        120,240 | 240, 120
        1,000, 2,000 | 2000, 1000
        (2, 1.5) | \left(2, \frac{3}{2}\right)
        (1,200) | (1, 200)
        y = 2, x = 1 | (1, 2)
        (x, y) = (3, 1) | (3,1)
        (1, 2) | x = 1, y = 2
        (3,4), (1,2) | (1,2), (3,4)
        (1, 2, 3) | \begin{pmatrix} 1 \\ 2 \\ 3 \end{pmatrix}
        \begin{bmatrix} 0.5 & 0 \\ 1 & 2 \end{bmatrix} | \begin{pmatrix} 1/2 & 0 \\ 1 & 2 \end{pmatrix}
        no real solutions | \emptyset
    """,
    "equations and words": r"""
        x = -\frac{3}{2} | -1.5
        5 | x = 5
        2x - y + 3 = 0 | y = 2x + 3
        f(x) = 2x | y = 2x
        2 + 3 = 5 | 5
        D | \text{(D)}
        East | \text{east}
        3:4 | \frac34
    """,
}
DIFFERENT = {
    "plain text": r"""
        12 pi | 12
        12 pi square inches | 12
        4√3 | 4
        4√3 cm² | 4
        x² + 1 | 2x+1
        2**10 | 20
        2(3) | 5
        2 3 | 5
        2 3 | 23
        2 3 | 6
        ln(2) | \log 2
        0.33 | \frac13
        \frac{1}{2^{59}} | \frac{1}{2^{60}}
        2^{1000}+1 | 2^{1000}
        1e-9 | 2e-9
        1e-9 | 0
        0.1234567 | 0.1234568
        e^{-900} | e^{-901}
        1000000.5 | 1000000
        3i | 3
        \pi R^2 - \pi r^2 | 0
        1/0 | 2/0
        \infty | -\infty
        5 = 6 | 5
    """,
    "mixed numbers": r"""
        2 1/4 | \frac{21}{4}
        2 1/4 | \frac12
        1 1/4 | 1
        -2 1/2 | -1.5
        2\frac{1}{2} | 1
    """,
    "units": r"""
        5 cm | 5 \text{ m}
        5 cm | 5 \text{ cm}^2
        5 hours | 5 minutes
        2t | 2
        2m | 2
        3c | 3d
        2 x | 2
        2ab | 2
        2 xyz | 2
        4 squared | 4
        5 \text{ or more} | 5
        5 factorial | 5
        5 theta | 5
        75% | 75^\circ
        at least 5 | 5
        not 5 | 5
        3 \text{ is wrong} | 3
        0.4% | 40\%
        4:30 a.m. | 4:30 \text{ p.m.}
        4:30 | 2:15
        30 radians | 30^\circ
        5 miles east | 5 \text{ miles west}
        2 \sin x | 2
    """,
    "scales and bases": r"""
        3 \text{ million} | 3
        3 million people | 3
        3 Million | 3
        2 \text{ thousand} | 2
        3 billion | 3 million
        4 dozen | 4
        2 thirds | 2
        3k | 3
        3万 | 3
        41_8 | 41_6
        41 base 8 | 41_6
        101_2 | 101_{\text{three}}
        1,000 | 1
        1,000 | 0, 1
        123,456 | 456,123
        (1,200) | 1200
    """,
    "intervals": r"""
        0 \le x < 12.5 | (0, 12.5)
        x \le 3 | (-\infty,3)
        x > 3 | (-\infty,3)
        x < 3 | 3
        3 | x < 3
        y < 3 | x < 3
        [1, 4] | [1, 4)
        (1, 4) | [1, 4]
        1, 4 | [1, 4]
        \{1, 4\} | (1, 4)
        2 < x < 3 | 2, 3
        2 < x < 3 | (3, 2)
        x = 2 or x = 3 | (2, 3)
        x^2 < 9 | (-3, 3)
        x < 1 or x > 3 | (1, 3)
        x > 1 or x < 3 | (1, 3)
        x > 4 | (-\infty,-1] \cup (4,\infty)
        0 < x < 2 | x = 0, y = 2
        2x + y < 4 | 2x + y > 4
    """,
    "lists and points": r"""
        2, 3 | 3
        3 | 2, 3
        x = 3, x = -3 | 3
        ±3 | 3
        1728 | 1331 and 1728
        1, 2, 3 | 1, 2
        1, 1, 2 | 1, 2, 2
        (2, 1) | (1, 2)
        2, 1 | (1, 2)
        x = 2, y = 1 | x = 1, y = 2
        2, 1 | x = 1, y = 2
        (1, 2), (3, 4) | (1, 2)
        (1, 2, 3) | (1, 3, 2)
    """,
    "equations and words": r"""
        y = 3 | x = 3
        1 | 2x + z = 1
        y = 2x + 1 | y = 2x + 3
        x^2 + 1 = 0 | x^2 + 2 = 0
        seat | \text{east}
        on | no
        1:2:3 | 1:3:2
        B | \text{(D)}
    """,
}


def pairs(table):
    return [line.strip().split(" | ") for line in table.strip().splitlines()]


@pytest.mark.parametrize("kind", EQUAL)
def test_other_ways_to_write_the_reference_are_equal_to_it(kind):
    assert [pair for pair in pairs(EQUAL[kind]) if not equal(*pair)] == []


@pytest.mark.parametrize("kind", DIFFERENT)
def test_what_only_looks_like_the_reference_is_not(kind):
    assert [pair for pair in pairs(DIFFERENT[kind]) if equal(*pair)] == []
