"""The Monai valley laboratory tsunami, from the folder of your own download (see docs/shocks.md).

Usage: python monai.py FOLDER PICTURE, to print the gauges' errors and draw their curves.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from scipy.interpolate import RegularGridInterpolator

import rplpo_fast as rf
from rplpo_fast.evaluation import draw

EXTENT = 5.488, 3.402
GAUGES = {"5": (4.521, 1.196), "7": (4.521, 1.696), "9": (4.521, 2.196)}
DT, STEPS = 0.05, 450
SCORED = slice(200, None)  # from 10 s, before which the water at the gauges is still


class Monai:
    def __init__(self, folder):
        folder = Path(folder)
        # The survey's points include the tank's edges, and its first row is the last y.
        survey = np.loadtxt(folder / "Benchmark_2_Bathymetry.asc", skiprows=6)[::-1].T
        points = [np.linspace(0, size, n) for size, n in zip(EXTENT, survey.shape, strict=True)]
        self.elevation = RegularGridInterpolator(
            points, survey, bounds_error=False, fill_value=None
        )
        self.times, self.levels = np.loadtxt(folder / "Benchmark_2_input.txt", skiprows=1).T
        gauges = np.loadtxt(folder / "output_ch5-7-9.txt", skiprows=1, max_rows=STEPS + 1)
        self.measured = gauges[:, 1:] / 100

    def problem(self, shape):
        """The solver, the start, the bed and the gauges, on so many cells."""
        depth = self.levels - self.elevation([EXTENT[0] / shape[0] / 2, 0])
        wave = {"h": rf.Dirichlet(rf.Series(self.times, depth)), "qx": "outflow", "qy": "outflow"}
        grid = rf.Grid(shape, EXTENT, {"x": (wave, "wall"), "y": "wall"})
        centres = torch.stack(torch.meshgrid(*grid.coordinates(), indexing="ij"), -1)
        bed = torch.from_numpy(self.elevation(centres.numpy())).float()
        start = torch.stack([(-bed).clamp(min=0), 0 * bed, 0 * bed])[None]
        solver = rf.Solver(rf.equations.flood(bed=bed), grid, DT)
        return solver, start, bed, rf.Sensors.at(grid, list(GAUGES.values()))

    def ours(self, shape):
        """A function that runs `flood`, and returns the gauges' levels."""
        solver, start, bed, gauges = self.problem(shape)
        return lambda: solver.rollout(start, STEPS, sensors=gauges)[0, :, 0] + gauges.sample(bed)

    def errors(self, levels):
        """The rms error at each gauge, in mm, of (time, gauge) levels."""
        return 1000 * np.sqrt(np.mean((np.asarray(levels) - self.measured)[SCORED] ** 2, 0))

    def anuga(self, shape):
        """A function that runs ANUGA on about as many triangles, and returns the gauges' levels."""
        import anuga

        anuga.set_omp_num_threads(1, verbose=False)
        domain = anuga.rectangular_cross_domain(shape[0] // 2, shape[1] // 2, *EXTENT)
        domain.set_store(False)
        domain.set_quantity("elevation", lambda x, y: self.elevation(np.stack([x, y], -1)))
        domain.set_quantity("friction", 0.0)
        domain.set_quantity("stage", 0.0)
        wall = anuga.Reflective_boundary(domain)
        wave = anuga.Transmissive_n_momentum_zero_t_momentum_set_stage_boundary(
            domain, lambda t: np.interp(t, self.times, self.levels)
        )
        domain.set_boundary({"left": wave, "right": wall, "top": wall, "bottom": wall})
        cells = [domain.get_triangle_containing_point(point) for point in GAUGES.values()]
        stage = domain.quantities["stage"].centroid_values
        return lambda: [stage[cells] for _ in domain.evolve(yieldstep=DT, finaltime=DT * STEPS)]


def main(folder, picture):
    tank, times = Monai(folder), DT * np.arange(STEPS + 1)
    curves = {"measured": tank.measured}
    for shape in (98, 61), (196, 122):
        levels = curves[f"{shape[0]} × {shape[1]} cells"] = tank.ours(shape)().numpy()
        print(shape, "rms errors in mm:", tank.errors(levels).round(1))
    figure, (panels,) = draw.new_figure(1, len(GAUGES))
    for i, (panel, name) in enumerate(zip(panels, GAUGES, strict=True)):
        for (label, levels), colour in zip(curves.items(), ["black", "C0", "C1"], strict=True):
            panel.plot(times[SCORED], 100 * levels[SCORED, i], colour, label=label, linewidth=1)
        panel.set(title=f"gauge {name}", xlabel="time (s)", ylabel="level (cm)", ylim=(-1.2, 5))
    panels[0].legend()
    draw.save(figure, picture)


if __name__ == "__main__":
    main(*sys.argv[1:])
