# Every public name. `X as X` is how a stub exports one; __init__.py reads this list.

from rplpo_fast import equations as equations
from rplpo_fast import models as models
from rplpo_fast.data.dataset import Dataset as Dataset
from rplpo_fast.data.experiment import Experiment as Experiment
from rplpo_fast.data.generate import generate as generate
from rplpo_fast.data.observed import Observed as Observed
from rplpo_fast.diagnosis import check as check
from rplpo_fast.evaluation.scores import evaluate as evaluate
from rplpo_fast.methods.catalogue import fit as fit
from rplpo_fast.methods.catalogue import load as load
from rplpo_fast.nn.loss import PDELoss as PDELoss
from rplpo_fast.nn.loss import SteadyLoss as SteadyLoss
from rplpo_fast.nn.solver import Solver as Solver
from rplpo_fast.nn.wall_loss import wall_loss as wall_loss
from rplpo_fast.pde.boundary import Dirichlet as Dirichlet
from rplpo_fast.pde.equation import Equation as Equation
from rplpo_fast.pde.equation import TracingError as TracingError
from rplpo_fast.pde.equation import equation as equation
from rplpo_fast.pde.grid import Grid as Grid
from rplpo_fast.pde.schemes import Tableau as Tableau
from rplpo_fast.pde.vocabulary import abs as abs
from rplpo_fast.pde.vocabulary import coordinates as coordinates
from rplpo_fast.pde.vocabulary import cos as cos
from rplpo_fast.pde.vocabulary import diffusion as diffusion
from rplpo_fast.pde.vocabulary import dx as dx
from rplpo_fast.pde.vocabulary import dxx as dxx
from rplpo_fast.pde.vocabulary import dy as dy
from rplpo_fast.pde.vocabulary import dyy as dyy
from rplpo_fast.pde.vocabulary import dz as dz
from rplpo_fast.pde.vocabulary import dzz as dzz
from rplpo_fast.pde.vocabulary import exp as exp
from rplpo_fast.pde.vocabulary import laplacian as laplacian
from rplpo_fast.pde.vocabulary import log as log
from rplpo_fast.pde.vocabulary import maximum as maximum
from rplpo_fast.pde.vocabulary import minimum as minimum
from rplpo_fast.pde.vocabulary import sin as sin
from rplpo_fast.pde.vocabulary import sqrt as sqrt
from rplpo_fast.pde.vocabulary import tanh as tanh
from rplpo_fast.pde.vocabulary import where as where
from rplpo_fast.readers import read as read
from rplpo_fast.sensing.sensors import Sensors as Sensors
from rplpo_fast.training.loop import Diverged as Diverged

__version__: str
