"""Each tuned number, with its reason. Work is counted in multiplications."""

# Passes over the data

HOST_BLOCK = 2**19
"""The most entries in a block in memory, so that it stays in cache for a second product."""
LEAST_BLOCK = 2**17
"""The fewest. Below this, handing a block to a thread costs as much as its products."""
FEWEST_BLOCKS = 8
"""Smaller data is still cut into this many, for the threads to share."""
STORED_BLOCK = 2**22
"""Entries read from a store at once: enough to hide its latency, in 32 MB."""
DEVICE_BLOCK = 2**26
"""Entries widened at once on an accelerator, in 0.5 GB."""
WORTH_DEVICE_PASSES = 2**28
"""With fewer entries, a copy to the host and passes there are over before a device has compiled."""
WORTH_LOADING = 2**22
"""Up to this many entries, a variable of a file is read once rather than at every pass."""
TEMPORARY = 2**22
"""Entries in a temporary array while sparse data is projected, in 32 MB."""
SURELY_FITS = 2**26
"""Bytes for which no limit is looked up, which would take a small fit's time. JAX needs more."""
THREADS = 16
"""More threads than this would mostly wait for memory, and for Python's lock."""
DASK_FAN_IN = 8
"""Partial sums that one task adds up, so that no worker holds many at once."""

# Forms

RANGE = 1e140
"""Norms must lie within this factor of 1, so that their squares are ordinary numbers."""
MASKED_BYTES = 50
"""What an entry with a mask needs at the peak of a fit: values, mask, model and residual."""
SMALL_SPARSE = 2**18
"""A sparse array of up to this many entries is made dense, since BLAS is then faster."""
SPARSE_BLOCK = 2**18
"""The entries times the columns in a block of sparse data, whose rows then stay in cache."""
SPARSE_SHARE = 0.25
"""So is one that lists more than this share of its entries."""
SPARSE_ITERATIONS = 6, 24
"""Subspace iterations on a sparse unfolding, whose bases only guide the starts; and the same with
missing entries, where the signal stands less clear."""
NEARLY_EMPTY = 3
"""Entries in a fibre that has any, below which a few large products would decide the bases. At 0.2%
of 300^3, clipping raised the mean cosine with the true subspaces from 0.5 to 0.9."""
ZERO_COUNT_WEIGHT = 0.1
"""The least curvature of a count, as a share of a typical one's. With less, steps overshoot."""
LEAST_MEAN = 1e-6
"""Below this mean count the logarithm is a parabola, so that no step meets an infinite loss."""
SURE_ODDS, ODDS_WALL = 30, 0.01
"""Log odds beyond the first are certainty to 13 digits. Their excess costs the second, squared."""
WRONG_CLASS_WEIGHT, SURE_CLASS_WEIGHT = 0.25, 1e-6
"""Where a class is confidently wrong its loss is straight. It gets this share of its slope as
curvature, so that a step is at most 4 in the log odds. One that is surely right gets the second."""

SMALL_MASKED, MIDDLING_MASKED, FAR_FROM_MODEL = 2**15, 2**18, 0.3
"""Data with gaps or a loss is fitted as it is up to the first size, where that is quicker. It is up
to the second if its noise exceeds this share, since close optima then fill gaps differently."""
MOSTLY_MISSING = 0.12
"""With less than this share observed, surrogates take many passes, and sparse sweeps are cheap."""

# Surrogates

CROSS_ENTRIES, CROSS_SURPLUS, CROSS_LENGTH = 2**13, 20, 3
"""The sub-tensor for a first model has so many observed entries, so many for each parameter, and
sides so many times the rank. With less, Python's overhead is most of a sweep."""
CLEAR_PEAK, OUTSTANDING_ROW = 10, 6
"""In the search for a missed peak, an outlier counts for at most so many deviations. An index
stands out by so many times the median departure, which is four deviations."""
EXTENSION_STEPS = 4
"""Reweighted regressions that extend a factor among outliers. Each leaves a third of the error."""
EVEN_ROWS = 0.03
"""Rows whose weights are this close count alike, which saves a solve for each of them."""
FAINT_ROW = 0.01
"""A start ignores rows with under this share of the mean weight, since they are mostly noise."""
SURROGATE_BIAS = 0.25
"""Surrogates favour their first model, so a start this share of the loss behind may yet win."""
MISLED = 1e-3
"""A start that sheds this share in refinement, and finds no optimum, may owe that to surrogates."""
SLOW_ROUND, BRISKEST_ROUND = 0.15, 0.005
"""A round is slow if it gains over the first share of the last one's gain; a scatter band gives
0.05. The next is expected to keep that pace, but not a better one than the second."""
FINEST_SURROGATE = 1e-10
"""`FINEST_PASS` for rounds with surrogates, whose passes cost more and gain less."""
ROUND_DAMPING, MOST_DAMPING = 3, 81
"""A step that raised the loss is cut by this much. After four cuts, the curvature is no guide."""
STEEP = 100
"""Counts curve so many times more than at their mean only where a start has means of zero."""
LOOSE_STEPS = 50
"""Sweeps on a surrogate of counts before the true loss is checked. Sound ones need under 30."""
SURROGATE_ROUNDS = 40
"""Rounds that take about as long as compiling a fit of the full data and running it."""
QUICKER_WHOLE = 1e8
"""Up to this work, NumPy's sweeps over the full data are quicker than rounds that are slow."""
WORTH_HOLDING = 2**24
"""The most entries that refinement holds with their weights, in 0.8 GB."""

# Compression

SPARE = 4
"""How far a basis exceeds the rank, so that a weak component still lies within it."""
WORTH_COMPRESSING = 1.5
"""A mode is compressed if it is this many times as long as its basis."""
SUBSPACE_OVERSAMPLING = 6
"""Extra columns that subspace iteration carries, so that the wanted ones converge quickly."""
SMALL_DATA = 2**16
"""On up to this many entries passes are nearly free, so bases are taken further."""
HOSVD_PASSES = 8
"""The most passes for a data set's own bases. Refinement makes up for the rest."""
TRACED_HOSVD_PASSES = 3
"""Their fixed number under a trace, which is what low rank plus noise needs."""
CLEAR_OF_NOISE = 1.3
"""A direction with this many times the most energy that noise would give it is more than noise."""
COMMON_DIRECTION = 0.005, 0.3
"""Squared sines: directions within 4 degrees are one however small the noise, and those beyond 32
degrees must also beat chance."""
CHANCE_COSINE, LEAST_COSINE = 2, 0.5
"""They must then correlate by so many deviations more than unrelated subspaces do, and have at
least a quarter of their variance in common."""
DENSE_SPECTRUM, DENSE_MAPS = 1024, 2**26
"""The matrices of `Linear` are diagonalised up to this rank, which takes a second, and up to this
many entries, in 0.5 GB. Conjugate gradients make up for it beyond."""
PREIMAGE_INNER = 1e-10, 100
"""Conjugate gradients for the latent basis. Two diagonalised data sets need only one step."""
LOW_RANK, OUTSTANDING = 64, 4
"""Under constraints, Newton's method handles up to this many singular directions of those matrices,
at a cost of their number squared. It takes those with so many times the curvature of the rest."""
FEW_MATRICES = 8
"""With more, each has too few of those directions to be worth a program that grows with them."""
NNLS_ROWS = 256
"""Up to so many rows in all matrices, a start's non-negative column takes under a second."""
POWER_STEPS, POWER_MARGIN = 12, 1.2
"""So many steps of the power method come within this factor of the largest eigenvalue."""

# Noise levels

NOISE_FLOOR = 1e-6
"""The least noise believed, as a share of the root mean square entry (120 dB)."""
UNKNOWN_NOISE = 0.1
"""The share assumed when no data set can tell (20 dB). Equal shares give equal say per entry."""
LEAST_FREEDOM = 8
"""Residual degrees of freedom below which a residual says too little about the noise."""
FAILED_ESTIMATE = 0.7
"""A fit that leaves under this share of a sigma, so half its variance, has beaten the rough fit."""
VARIATION = 0.1, 10
"""The range of a negative binomial's sigma. The first is over the root of the mean count, at which
it adds 1% to a Poisson's variance."""
LIFTED_START, DISPERSION_SWEEPS = 0.05, (2, 8)
"""For a dispersion, a least-squares fit is lifted off zero by this share, and then takes two runs
of sweeps under the loss, each followed by an estimate."""
OUTLIER = 3
"""Deviations beyond which an error is an outlier; 0.3% of Gaussian ones are."""
LARGE_QUANTILE = 0.9
"""Under a resistant loss, starts see entries cut to `OUTLIER` times this quantile of sizes."""
HARD_CLIPS = 0.9, 0.7
"""Harder clips for further trimmed fits. With 4% spikes, each cuts failures to a tenth."""
TRIMMING_ROUNDS = 3
"""Refits without the outliers of the last. The set of them has settled by then."""
HUBER = 1.345
"""Huber's threshold, in deviations. It is 95% as efficient as least squares on Gaussian noise."""
FITS_OUTLIERS = 0.01
"""A start this share behind in the bounded loss is at another optimum, not merely unfinished."""
REWEIGHTINGS = 8
"""The most reweighted fits from a trimmed one to Huber's. A clipped peak needs two or three."""

# Weighting

SCORED_ROW = 4, 0.6
"""A row is compared between data sets if it has so many entries for each score, or this share of
all. Thinner ones are fitted too wildly by a data set alone."""
SMALL_ROW = 4
"""A tensor is a table up to so many times a narrow one's width, as classes over visits are."""
CONTRADICTED = 0.1
"""A table that has a residual of its own yields to a larger data set only if it adds this share to
that one's residual, unless that is white. Real data sets always disagree: serology's by 0.02."""
NOISE_MARGIN = 0.3
"""Noise's strongest direction stays within this share of the usual spread above its expectation."""
DISAGREEMENT = 0.5, 3
"""Scores disagree if Q exceeds its expectation by this share, and by so many standard deviations.
Short of that, a table that overrules the other still has the smaller error."""
SIGMA_TOL = 1e-6
"""The bisection's tolerance: fine enough that rounding in other units moves no factor."""
JUDGES = 2
"""A table is compared with so many of the clearest data sets, in case one lacks a component."""
UNTOLD_SHARE = 0.1
"""An exact table cannot be told from one with this share of the error of its judge's scores."""
MOST_EVIDENCE = 1e3
"""A residual variance this far below a disagreement may be a derived column's rounding."""
WIDE = 4
"""With so many times the loadings of another, a data set's noise pulls twice as hard."""
HARMLESS, WORTH_DISCOUNTING = 0.1, 0.8
"""Its noise may add the first share to the variance of the other's scores. A weight above the
second is left at 1, since the optimum would hardly move."""
CENTRED = 0.05
"""Non-negative scores explain more than this share of a constant, unless they are very sparse."""
DROWNED, SPOILED = 0.15, 0.5
"""A note is due if coupling costs a data set the first share of itself, and adds the second to its
residual. Real studies at a sound rank stay below that: serology's glycans gain 0.4."""
MEMORISED = 0.5
"""A table that is explained less than this misleads nobody."""

# Fits of one data set alone

ROUGH_SWEEPS, ROUGH_TOL = 100, 1e-4
"""A rough fit only has to find the components."""
GEVD_SWEEPS = 2
"""Sweeps that take the noise out of an algebraic start."""
POLISHING_SWEEPS = 10
"""Further sweeps before a residual is taken for noise."""
FADING_RIDGE = 0.5, 1e-3, 40
"""With gaps, a ridge falls from and to these shares of the mean curvature, over so many sweeps."""
MANY_GAPS, FEW_ENTRIES = 0.7, 10
"""It takes them all if this share is missing, and else fewer. That is of the whole, or of a row
with under so many entries for each component. In 90 varied fits, fewer did as well."""
SMALL_FIT = 2**19
"""The work up to which a careful fit can afford to be fine."""
CAREFUL_SMALL, CAREFUL_LARGE = (5, 2000, 1e-8), (2, 300, 1e-4)
"""A careful fit's rough attempts, and the sweeps and tolerance with which the best goes on."""

# Starts

STARTS, STARTS_WORK = (2, 8), 2.5e8
"""The fewest and most starts. Fewer run where a sweep over all would exceed this work."""
ALS_STEPS = 400
"""Sweeps after which ALS is crawling, and Gauss-Newton takes over."""
NEWTON_STEPS, NEWTON_WORK = (25, 500), 3e9
"""The fewest and most steps that it then gets; fewer where steps times work would exceed this."""
BEFORE_REFINEMENT = 1e-9
"""Starts end once a step gains this share of the loss that the cores leave to refinement."""
HANDED_ON = 3
"""How many unfinished starts go on with the next solver, whose steps are dearer."""
HORIZON = 10
"""With a faster solver to come, a start has this many times its solver's steps to catch up."""
STRAGGLING, AGREED_ERROR = 2, 1e-3
"""Once most starts, so random ones too, agree to this share of the cores' error, the rest have this
many times as many steps to catch up."""
MERGED, COMPARED_STARTS = 5e-4, 32
"""Starts are one if each component is within this share of its energy of the other's. At four times
that, a rare optimum of Indian Pines was found less often. So many of the best are compared."""
UNMERGED = 2
"""A start that has merged would have taken about so many times its steps to converge."""
BETWEEN_MERGES = 5, 0.15
"""A comparison costs about a step. It is made after so many, or this share of those so far."""
TIE = 1e-10
"""Losses this close, as a share, differ only by tolerance and rounding."""
AT_BEST = 1e-6
"""Starts this close in loss are as good as each other; slow convergence leaves about this much."""
SAME_OPTIMUM = 0.99
"""The match score above which two such starts are one optimum."""
CLEARLY_SEEN = 1e-4
"""A start inverts an H only where it has this share of its most curvature, to keep noise down."""
REORDER_GAIN = 0.01
"""A given start's components are reordered only to lower their squared sines by this much."""
MATCHING_ROUNDS = 10
"""The most rounds of swaps against a user's penalty. Two or three usually settle it."""
DEGENERATE = 20
"""The excess that makes a model degenerate: two equal components at a cosine of -0.95 reach it."""
DIVERGED = 200
"""The excess beyond which a start is not expected to come back."""
PATIENCE, WORTH_WAITING = 1000, 1e-3
"""Such a start ends once so many more sweeps would shed under this share of its loss."""

# Batches and programs

NUMPY_WORK = 1e9
"""Up to this work in a sweep over all starts, compiling would take longer than it saves."""
ROBUST_SLOWDOWN = 80
"""Work under a loss counts so many times: XLA fuses what NumPy cannot, and counts take long."""
ITERATIVE_SLOWDOWN = 10
"""So does all work if some mode's update is itself an iteration, as under `Linear` with bounds."""
UNIMODAL_WIDTH = 8
"""The columns that one compiled projection takes. So many cost little more than one."""
PENALTY_WIDTH = 8
"""The starts that one call of a compiled penalty takes. A call costs more than a usual penalty."""
NUMPY_STEPS = 1500
"""Sweeps after which a start on NumPy has taken about half as long as compiling would."""
NUMPY_OVERHEAD, NUMPY_CHUNK = 3e5, 4
"""Python's overhead in a sweep, as work. A heavier batch sheds ended starts every few steps."""
NUMPY_BATCH_WORK = 1e8
"""The most work in a NumPy batch. Threads that share out less mostly wait for Python's lock."""
NUMPY_BATCH_SIZE = 2**16
"""The entries of its factors beyond which a sweep's arrays no longer stay in cache."""
BATCH_WORK, CPU_WIDTH = 1e6, (8, 32)
"""On a CPU, a compiled batch with more work than this, or more starts, is no faster."""
ACCELERATOR_WORK = 2e9
"""From this work in a sweep over all starts, an accelerator makes up for its longer compilation."""
ACCELERATOR_BATCH_WORK, ACCELERATOR_WIDTH = 1e9, 4096
"""An accelerator is idle without far wider batches."""
BATCHES, SCRATCH = 8, 1e9
"""The most batches that are under way at once, and the most bytes that several may need."""
CHUNK_WORK, ACCELERATOR_CHUNK_WORK = 1e9, 2e11
"""The work between two returns to Python, where Ctrl-C and the progress bar act. An accelerator
does far more in that time, and each return copies its states to the host and back."""
SHORTEST_CHUNK, LONGEST_CHUNK = 20, 320
"""Steps in a chunk: enough to tell a start's pace, and few enough to end lost ones soon."""
STACKED = 3
"""From this many alike data sets, stacking them shortens a program by more than it adds."""
MOST_PADDING, FREE_PADDING = 16, 2**15
"""A data set is padded to at most this many times its size, or to a size that costs nothing."""
PUT = 2**15
"""Entries from which an array is put on the device once, rather than passed with each chunk."""
CPU_OPTIMISATION = 1
"""LLVM's level for steps. They compile a fifth sooner than at 2, and run as fast. Not so at 0."""
PROGRAMS = 96
"""Compiled programs kept: those of a rank study or two, and far from Linux's limit on mappings."""

# Solvers

GRAM_SHIFT = 1000
"""Rounding errors added to a Gram matrix's diagonal, to outweigh those of forming it."""
ROWS_AT_ONCE, RANK_AT_ONCE = 200, 16
"""From so many rows, and up to this rank, NumPy solves them all faster than LAPACK."""
EXACT_FIT = 1e-27
"""The share of the data's squared norm that double precision cannot tell from an exact fit."""
CANCELLATION = 2e-12
"""The share of that norm above which a difference of such numbers has three good digits."""
STATIONARY, STALL_MARGIN = 1e-6, 1000
"""A gradient is small if it promises under this share of the loss, or so many times the tolerance
or the rounding. The margin is for solvers that come to rest less sharply than ALS."""
ANDERSON_DEPTH = 5
"""Sweeps that a leap is mixed from. On real spectra 3 take a fifth more steps, and 8 no fewer."""
WEIGHT_FALL = 1e-3
"""A non-negative weight falls at most to this share of itself at once, so it never sticks at 0."""
SHORTEST_UPDATE = 1e-4
"""ALS gives up an update that still raises the loss at this share of its length."""
BLOCK_INNER = 1e-4, 30
"""The tolerance and steps of conjugate gradients in an update. The next sweep does the rest."""
ADMM_ROUNDS, ADMM_INNER = 12, (0.1, 5)
"""Rounds in an update, and the tolerance and steps of conjugate gradients in each; likewise."""
ADMM_PULL = 0.3
"""How hard ADMM ties its two copies together, as a share of the curvature's diagonal."""
PROXIMAL_PULL = 1e-7
"""The least diagonal of a metric, over the mean eigenvalue of H^H H. Less takes more dual steps."""
SHORT_STEP = 1e-10
"""A proximal step of this share of its length leaves the active set as it is."""
DUAL_NEWTON = 3e-2, 30
"""The tolerance and steps of semismooth Newton, which ends exactly once the active set is right."""
FEW_COLUMNS = 3
"""Up to this rank the metric is close enough, and another sweep gains as much as the active set."""
ACTIVE_SET_INNER = 1e-2, 10
"""The tolerance and steps of conjugate gradients on an active set, which may soon change."""
FUSED_STEPS, FUSED_LENGTHS, FUSED_DAMPING, FUSED_CLIPS = 30, 16, 0.5, 8
"""For the multipliers of `Fused`: Newton's most steps, of which about three are needed; the lengths
tried, since the dual is straight where no entry differs; the power of the rounding error that damps
it; and the rounds that settle groups against a bound."""
FUSED_GAP = 1e-9
"""Entries this close to a latent one are equal but for the norms' last, quadratic, correction."""
NEWTON_INNER = 1e-2, 40
"""The tolerance and steps of conjugate gradients in a Gauss-Newton step, which may be inexact."""
NEWTON_DAMPING = 0.1
"""The first damping, as a share of the misfit: near an exact fit, full steps are safe."""
LBFGS_DAMPING = 1e-3
"""The same for the blocks that precondition L-BFGS; it only keeps them from being singular."""
ARMIJO, BACKTRACK, SHORTEST_STEP = 1e-4, 0.3, 1e-12
"""The usual line search: the share of the promised gain to ask for, the cut, and the last try."""
OPTAX_MEMORY = 0.7
"""A large step is forgotten at this rate, so that one chance small step does not end a fit."""
IMPLICIT_TOLS = (4e-10, 0.5), (5e-7, 20)
"""For a derivative, the shift of the curvature and the tolerance of conjugate gradients: each
at least the first, and the second times the rounding error. The shift biases collinear data."""
IMPLICIT_STEPS, IMPLICIT_DAMPING = 2000, 1e-6
"""Their most steps, and the damping that keeps their blocks from being singular."""
CONSENSUS_TOL, CONSENSUS_ROUNDS = 1e-9, 100_000
"""The disagreement that rounds leave by default, and the most rounds that are worth waiting for."""

# Evolving modes

SLICE_SAMPLE = 12
"""A first look at one slice in so many makes the first bases good enough to be the last."""
HELD = 0.9
"""Bases with this share of each leading direction serve the starts. Refinement does the rest."""
CORRELATION_SCORING = 1.0, 1e-6, 40
"""The first damping, the gain in deviance that ends it, and its most steps. About 10 are needed."""
SIGNED_SCORES = 0.1, 0.3, 3
"""Scores of either sign are tried from this deviance, which correlations of 0.3 give. They must
leave under the second share of the error, as they never do of noise, in one of so many attempts."""
CORRELATION_FLOOR = 1e-6
"""The share of the mean covariance added to each, in case a slice lacks a component."""
CORRELATED_RANK = 20
"""Beyond it a step of that scoring, which grows as the sixth power, costs more than it saves."""
SURE_START = 200, 1.4
"""From so many degrees of freedom, this multiple of the mean of chi-squared is four deviations."""
WORTH_POLISHING = 3
"""Sweeps may bring a start down to that from so many times as much. They shed about a tenth."""
WORTH_SIGNS = 1.5, 0.75
"""Slices change sign to multiply their overlap with another data set by the first, if it then
reaches the second share. With one of pure noise it reaches 2 / pi."""
CLEAR_SIGN, SIGN_ROUNDS = 16, 10
"""A score changes sign to gain so many noise variances, or four deviations; in so many rounds."""
FAINT_PROFILE = 3
"""Any gain will do for a profile with under so many times the energy that noise would give it."""
SLICE_TOL, SLICE_STEPS = 1e-8, 1400
"""For PARAFAC2 once it crawls, which is mostly a spare component that splits another without end.
The steps are fewer than would have it compiled."""
ONE_SIGNED = 0.7, 0.2
"""A component is a peak if its cubes lean this far to one side, as Gaussian ones do by chance only
in a handful of rows. A score's sign is clear from the second share of their root mean square."""
FEWEST_SLICES = 4
"""With fewer, each slice's cross product has too few others to tell the components apart."""
BOUND_SQUARINGS = 3
"""The eighth root of a trace exceeds the largest of five equal eigenvalues by only a fifth."""
PROCRUSTES_ROUNDS = 10
"""Rounds that bring a nearby stack to equal cross products. It need not be the nearest."""
SPLITTING = 1e-10, 1400
"""The tolerance and steps of AO-ADMM. Sound models take about 100."""
SPLITTING_STARTS = 4
"""Its starts are optima without the constraints, and mostly the same. In ten varied fits of eight
starts, the best was always among the first four."""
SPLITTING_PULL = 0.5, 3e-3
"""Its pull, as a share of a column's curvature; with 0.3 it circles on drifting peaks. The second
share of a slice's mean is added: more slows faint components, and less leaves them a gap."""
SPLITTING_DOUBLINGS = 100, 150, 10
"""After so many steps the pull doubles every so many more, up to so many times."""
SPLITTING_SLACK = 1.5
"""A leap is kept unless the next sweep moves this many times as far. 1 can double the steps."""

# Refinement

UNCOMPRESSED_WORK = 1e7
"""Up to this work in a sweep, steps on the full data cost less than rounds of new bases."""
REFINEMENT_PASSES = 200
"""The most passes for one start. Data that needs more is far from having a best model."""
FINEST_PASS, DEGENERATE_PASS = 1e-11, 1e-5
"""The least share of the loss that is worth another pass; and the same for a degenerate model."""
BRISK = 0.02
"""Tilting goes on while each pass leaves no more than this share of the gain for the next."""
SLIGHT_TILT = 0.01
"""The sum of squared angles up to which a Gauss-Newton step on the subspaces is trusted."""
NOISE_ROUND, NOISE_STEP = 0.01, 0.02
"""Rounds on a component of noise end once they gain this share of what noise could give it, and the
solves within them once a step gains the second share of the round's promise."""
RIVALS = 3
"""The most optima behind the best that are refined too. Each takes passes."""
PROSPECT = 10
"""A start may shed this many times what the next pass promises, over all the passes to come."""
SAME_LOSS, SAME_MATCH = 1e-9, 0.999
"""A rival this close in loss or in match would be refined to the same optimum."""
OVERTAKES = 1e-8
"""The share by which a rival must win, so that tolerances alone do not choose it."""
BLURRED_ERROR = 1e-6
"""Below this error, the share lost in compression is mostly rounding, so a pass measures it."""

# Shrinkage

DOUBT, LEAST_SPREAD = 0.05, 0.25
"""Priors are used once a slice's filled values are expected to err by the first share of what the
mean slice would: a prior then gains about as much. Slices are taken to differ by at least the
second share of the noise, so that a constant factor raises no doubt."""
WORTH_A_PRIOR = 1.5
"""They are used too if the error is so many times what they would leave, and that share of the
noise more. Spare components of a clean study do this."""
HOPELESS_STEPS, HOPELESS_DOUBT = 50, (20, 0.25)
"""A plain fit is given up after so many steps, or twice that and so on, if its leader's error is a
multiple of the tolerable: at first the greater, and by 200 steps the lesser. Such fits take
thousands of steps, only to be shrunk."""
RIDGE_STEPS = 100
"""Starts under the first priors need only show which is best."""
THIN_ROW = 0.25
"""A row with under this share of the fullest one's entries may be blind to a component."""
LEAST_VARIANCE = 1e-9
"""The share of its mean square that a column is taken to vary by, however constant or collinear."""
ROWS_FOR_A_MEAN = 8
"""From fewer rows, a variance about their mean is too often far too small."""
FIRST_RIDGE = 3e-3, 0.3
"""The range of the ridge before priors are learned, as a share of the mean curvature: enough to
keep spare components from crawling, and too little to lose one untried."""
GAIN_STEPS, LEAST_SCATTER = 4, 0.5
"""Newton steps on the scales of a prior, which begin near 1; and the share of its own variance that
a constant column is taken to show."""
LEARNING_STEPS, LEARNING_ROUNDS = 5, 100
"""Steps between updates of the priors; and the most updates, after which held-out errors moved
by about a hundredth in trials."""
SETTLED = 1e-2
"""Priors are held once an update gains this much, in units of the noise's variance. All parameters
together have then moved by a tenth of a standard error."""
SHRUNK_TOL = 1e-9
"""What still crawls under priors is a mixing of spare components, which changes no value."""
SHORTEST_COLUMN = 1e-4
"""A column that has shrunk below this share of its uncertainty is saved as if it were so long."""
CHANCE_LOADING = 18
"""Loadings of pure noise that are k standard deviations too large keep a squared norm of 2 k^2
under a prior, however long they are. Those that keep less, for k = 3, score no new sample."""
WORTH_DAMPING = 0.02
"""A prediction stays the model's own unless damping gains this share of the mean's error."""
DAMPING_SWEEPS = 30
"""Over the components' slopes, which need only two digits."""
LEARNING_PASSES = 3
"""How often priors are learned on the cores, with refinement after each time."""

# Uniqueness

DEPENDENT, DEPENDENT_MARGIN = (1e-8, 1e-2), 3
"""Unit columns are dependent within so many times their squared error, held to this range. Below it
is a solver's tolerance, and above it, at 8 degrees for a pair, they are merely collinear."""
MOST_SUBSETS = 5000
"""The sets of columns of one size that are checked for a Kruskal rank, in some 10 ms."""

# Fusion

MISFIT_LEAK, LEAST_PRIOR = 20, 3
"""What a model leaves of a real scene is far from white, and sways a spectrum so many times as
much. A pattern in full view has at least the second multiple of that as its prior variance. Over
ten fits of Indian Pines, 10 to 100 and 1 to 3 mostly came within 0.6 dB of the best spectra."""
WORTH_SHRINKING = 0.01
"""A fused tensor stays as fitted if a prior would change it by under this share of the misfit."""
UNSOUND, HIDDEN = 0.01, 0.05
"""If it changes by the first share of its energy, a note names the components of which the data set
sees under the second share of what it can."""

# Studies

SCORING_STEPS, SCORING_TOL = 1000, 1e-8
"""New scores under a loss are reweighted until they move by this share. About 20 steps do it,
but hundreds under a user's loss, whose weights may be far too large."""
OTHER_SAMPLES = 0.9
"""Samples are not the fitted ones if scores of their own leave most of them under this
share of the residual. For fitted ones it is about 1."""
MOST_RANKS = 1000
"""A longer list of ranks is a slip, and may be too long even to hold."""
HELD_OUT = 0.1
"""The share of entries that a rank study hides: enough to judge by, and little to lose."""
AS_GOOD = 0.25
"""A lower rank is never as good if its held-out error is larger by this share."""
SEEN = 2
"""A data set sees a component that explains so many times what free loadings take from noise."""
CHANCE_TRIALS, CHANCE_SWEEPS = 5, 8
"""Random scores tried for that, and the sweeps that bring their loadings within a tenth of it."""
LISTED = 12
"""Up to so many columns of a target get a row and a panel each, which still fits a screen."""
CONSISTENT, AGREED = 95, 0.95
"""The core consistency and the agreement of starts below which components are not reliable."""
LARGE_STUDY = 2**22
"""Entries beyond which complete data is judged without hiding any, and without another pass."""
STUDY_TOL, STUDY_STEPS = 1e-7, 300
"""Fits that only compare ranks need not be fine, and those of too high a rank would crawl."""
DRAWS, FOLDS = 200, 5
"""So many draws give a standard error to 5%; so many folds leave each fit most of the samples."""
SPLITS, RANK_SPLITS = 5, 3
"""Splits into halves, and the most at each rank of a study. Their median ignores an unlucky one."""
HALF_STARTS = 4
"""The starts for a half in a rank study, where another split makes up for a local optimum."""
BETTER_HALF = 1e-5
"""A half takes the whole fit's optimum only for this gain, far above what its tolerance leaves."""
REPLICATES = 0.9
"""The match of halves from which a component replicates: the usual 0.95 in each of two modes."""
SAMPLES_FOR_A_COMPONENT = 2
"""A half with fewer may lack a component by chance, so its failure to replicate proves little."""
MATCHES = 0.7
"""Below this match, a draw's component has under half of its energy in common with the fit's."""
FEW_ASTRAY = 0.05
"""The share of such draws that is left out, since a 95% interval need not hold them."""
FEWEST_TO_SPLIT, FEWEST_TO_DRAW = 4, 3
"""With fewer samples, a half is only a matrix, or a variance has one degree of freedom."""
LEFT_OUT = 1e-4
"""The frequency of a sample that was not drawn: enough to get scores, and no say in the rest."""
DRAW_SETTLED = 1e-6, 1e-2
"""A draw ends once a step gains the second share of the noise's variance, times the cube of the
least eigenvalue of the cosines; but at least the first. Errors then came within 1% of their limits
at cosines from 0.5 to 0.997."""
DRAW_STEPS, DRAW_NEWTON_STEPS, DRAW_SCORING = 1400, 50, 50
"""Or after so many sweeps, fewer than would have it compiled; so many steps of Gauss-Newton; and so
many sweeps over the scores alone."""
DRAW_COLUMNS = 128
"""The columns of a batch of draws from which a product with the data runs at BLAS's full speed."""
REPAIRS, FAILED_REPAIRS = 20, 4
"""The most attempts to mend the fit of a sketch, and how many in a row may gain nothing."""
