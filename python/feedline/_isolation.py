"""The variables that an executor has, whatever the trainer or the dataset's modules set."""

# The options of feedline.patch(), for the processes that a script starts. Executors have it empty.
PATCH_VARIABLE = "FEEDLINE_PATCH"

HIDDEN_DEVICES = {
    "CUDA_VISIBLE_DEVICES": "",
    "HIP_VISIBLE_DEVICES": "",
    "ROCR_VISIBLE_DEVICES": "",
    "TPU_VISIBLE_CHIPS": "",
    "TPU_VISIBLE_DEVICES": "",
    "JAX_PLATFORMS": "cpu",
    "JAX_PLATFORM_NAME": "cpu",
    "JAX_SKIP_CUDA_CONSTRAINTS_CHECK": "1",  # Or its CUDA plugin reports the lack of a device.
    "PJRT_DEVICE": "CPU",
    "KERAS_TORCH_DEVICE": "cpu",
}

# Executors are the parallelism, and a template that has started a thread cannot be forked.
ONE_THREAD = {
    "BLIS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "NUMBA_NUM_THREADS": "1",
    "NUMEXPR_NUM_THREADS": "1",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "OPENCV_FOR_THREADS_NUM": "1",
    "POLARS_MAX_THREADS": "1",
    "RAYON_NUM_THREADS": "1",
    "TF_NUM_INTEROP_THREADS": "1",
    "TF_NUM_INTRAOP_THREADS": "1",
    "TOKENIZERS_PARALLELISM": "false",
    "JE_ARROW_MALLOC_CONF": "background_thread:false",
}

# With a rank's variables, MPI_Init in a new process would wait for ever to join the job.
NO_MPI = {"MPI4PY_RC_INITIALIZE": "0", "MPI4PY_RC_FINALIZE": "0"}
MPI_WORLD_VARIABLE = "FEEDLINE_MPI_WORLD"  # The trainer's "RANK/SIZE", if it has started MPI.

# Executors go without these, by which OpenMP would bind them all to the first core.
BINDING = ("GOMP_CPU_AFFINITY", "KMP_AFFINITY", "OMP_PLACES", "OMP_PROC_BIND")
