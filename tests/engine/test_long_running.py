"""Threads on a cold cache, data loader workers, and memory under ever new sizes."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import cupool
from cupool._engine.cache import cache
from cupool._engine.plan import Plan

from processes import run
from reference import Reference, random_values

X = random_values(np.random.default_rng(0), (2, 3, 61, 67), "float32")


def test_eight_threads_share_a_plan_and_a_cold_cache(backend, cold_cache):
    x, barrier = backend.put(X), threading.Barrier(8)
    chosen = cupool._backends.choice.backend
    sizes = [(size, 83 - size) for size in range(23, 35)]
    plan = cupool.plan(cupool.avg_pool3d, x, 2)

    def work(_):
        with cupool._backends.using(chosen):
            barrier.wait()
            return [plan(x), *(cupool.interpolate(x, size, mode="bicubic", antialias=True) for size in sizes)]

    with ThreadPoolExecutor(8) as pool:
        first, *others = ([backend.get(y) for y in results] for results in pool.map(work, range(8)))
    references = [Reference(cupool.interpolate, X.shape, size, mode="bicubic", antialias=True) for size in sizes]
    for reference, y in zip([Reference(cupool.avg_pool3d, X.shape, 2), *references], first, strict=True):
        reference.assert_forward(X, y)
    assert all(np.array_equal(a, b) for results in others for a, b in zip(first, results, strict=True))


def test_a_list_of_photos_takes_room_in_the_cache_only_when_it_comes_again(gpu, cold_cache):
    batches = [[gpu.put(np.zeros((31 + n, side, 3), np.uint8)) for side in (17, 19)] for n in range(3)]
    for batch in batches:
        cupool.preprocess(batch, size=7)
    assert not any(isinstance(value, Plan) for value in cache._entries.values())
    cupool.preprocess(batches[0], size=7)
    assert sum(isinstance(value, Plan) for value in cache._entries.values()) == 1


LOADER = """
import sys, numpy as np, torch, cupool

class Photos(torch.utils.data.Dataset):
    def __len__(self):
        return 4

    def __getitem__(self, index):
        photo = np.random.default_rng(index).integers(0, 256, (1, 3, 900 + index, 1000), np.uint8)
        photo = torch.from_numpy(photo) if index % 2 else photo
        return torch.as_tensor(cupool.interpolate(photo, 224, mode="bilinear", antialias=True))

if __name__ == "__main__":
    cupool.set_num_threads(2)
    torch.set_num_threads(2)
    expected = [Photos()[index] for index in range(4)]  # starts both kinds of threads
    loader = torch.utils.data.DataLoader(Photos(), None, num_workers=2, multiprocessing_context=sys.argv[1], timeout=99)
    print(all(map(torch.equal, loader, expected)))
"""


@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_data_loader_workers_after_the_parent_has_used_its_threads(tmp_path, start_method):
    (tmp_path / "loader.py").write_text(LOADER)
    path = str(tmp_path / "loader.py")
    result = run(f"import runpy; sys.argv[1:] = [{start_method!r}]; runpy.run_path({path!r}, run_name='__main__')")
    assert result.stdout == "True\n", result.stderr


NEW_SIZES = """
import resource
x, peaks = np.zeros((1, 1, 340, 340), np.uint8), []
for call in range(100_000):
    cupool.interpolate(x[..., : 10 + call % 317, : 10 + call // 317], 8, mode="bilinear", antialias=True)
    if call % 50_000 == 49_999:
        peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
print(peaks[1] / peaks[0])
"""


@pytest.mark.slow
def test_memory_stays_flat_under_ever_new_sizes():
    result = run(NEW_SIZES)
    assert float(result.stdout) < 1.1
