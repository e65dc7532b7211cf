import pytest

pytestmark = [pytest.mark.slow, pytest.mark.versions]

CODE = "host-bound"


def test_many_tiny_eager_ops(advisor):
    advisor.define("""
        def score(row):
            return jnp.tanh(row * 2).sum()
        def scores(rows):
            return [score(row) for row in rows]
        rows, batched = jnp.ones((60, 4)), jax.jit(jax.vmap(score))
    """)
    (finding,) = advisor.until_found("scores(rows)", CODE)
    assert finding.locations[0].text == "return jnp.tanh(row * 2).sum()"
    assert 180 <= int(finding.message.split()[2].replace(",", "")) <= 300
    assert "`jax.vmap`" in finding.fix
    for fixed in ("jax.vmap(score)(rows)", "jax.lax.map(score, rows)", "batched(rows)"):
        assert advisor.profiled(fixed, CODE) == []


def test_many_calls_of_a_tiny_jitted_function(advisor):
    advisor.define("""
        step, x = jax.jit(lambda x: x * 0.99 + 1), jnp.ones(4)
        scanned = jax.jit(lambda x: jax.lax.scan(lambda x, _: (step(x), None), x, length=999)[0])
    """)
    (finding,) = advisor.until_found("for _ in range(999):\n    x = step(x)", CODE)
    assert "999 times" in finding.message
    assert finding.locations[0].line == 3
    assert advisor.profiled("scanned(x)", CODE) == []


def test_calls_with_very_many_arrays(advisor):
    advisor.define("""
        leaves = jax.device_put(list(np.ones((600, 2))))
        first, stacked = jax.jit(lambda leaves: leaves[0] + 1), jnp.ones((600, 2))
    """)
    (finding,) = advisor.until_found("for _ in range(100):\n    first(leaves)", CODE)
    assert "with 600 arrays" in finding.message
    assert "Stack" in finding.fix
    after = advisor.profiled("for _ in range(100):\n    first(stacked)", CODE)
    assert all("Stack" not in finding.fix for finding in after)


def test_filter_jit_around_a_small_model(advisor):
    advisor.define("""
        import equinox as eqx
        model = eqx.nn.MLP(2, 2, 2, 30, key=jax.random.key(0))
        @eqx.filter_jit
        def forward(model, x):
            return model(x)
        params, static = eqx.partition(model, eqx.is_array)
        leaves, tree = jax.tree.flatten(params)
        fixed = jax.jit(lambda leaves, x: eqx.combine(tree.unflatten(leaves), static)(x))
        x = jnp.ones(2)
        def repeat(f, *args):
            for _ in range(20):
                f(*args)
    """)
    (finding,) = advisor.until_found("repeat(forward, model, x)", CODE)
    assert finding.locations[0].text == "@eqx.filter_jit"
    assert "jax.tree.flatten" in finding.fix
    assert advisor.profiled("repeat(fixed, leaves, x)", CODE) == []

    (finding,) = advisor.watched("forward(model, x)", warm_ns=2_000_000)
    assert (finding.code, finding.cost_ns) == (CODE, None)
    assert advisor.watched("forward(model, x)", warm_ns=100_000) == []
    assert advisor.watched("time.sleep(0.002); forward(model, x)", warm_ns=2_000_000) == []


def test_slow_loading_is_named_inside_the_function_and_each_fix_settles_it(advisor):
    advisor.define("""
        from concurrent.futures import ThreadPoolExecutor
        from flax import nnx
        def normalise(values):
            return [v / 255 for v in values]
        def load():
            time.sleep(0.1)
        step, x = nnx.jit(lambda x: x + 1), jnp.ones(4)
        def epoch(prepare):
            prepare()
            step(x)
        values = list(range(200)) * 5000
        array = np.array(values, np.float32)
    """)
    (finding,) = advisor.until_found("epoch(load)", CODE)
    assert finding.locations[0].text == "time.sleep(0.1)"
    assert finding.cost_ns > 50_000_000
    (finding,) = advisor.until_found("epoch(lambda: normalise(values))", CODE)
    assert finding.locations[0].text == "return [v / 255 for v in values]"
    advisor.define("pool = ThreadPoolExecutor(1)")
    for fixed in ("epoch(lambda: pool.submit(load))", "epoch(lambda: array / 255)", "step(x)"):
        costs = (advisor.profiled(fixed, CODE) for _ in range(3))
        assert any(all("background" not in f.fix for f in found) for found in costs)
    advisor.define("pool.shutdown()")


def test_slow_python_around_a_few_eager_ops_may_want_jit(advisor):
    advisor.define("""
        def apply(x):
            for _ in range(12):
                time.sleep(0.008)
                x = x + 1
            return x
        x, jitted = jnp.ones(3), jax.jit(apply)
    """)
    (finding,) = advisor.until_found("apply(x)", CODE)
    assert "12 or more ops" in finding.message
    assert "`jax.jit`" in finding.fix
    assert advisor.profiled("jitted(x)", CODE) == []


def test_a_garbage_collection_is_not_blamed_on_the_line_that_it_fell_on(advisor):
    advisor.define("import gc\nheap, x = [[] for _ in range(200_000)], jnp.ones(3)")
    assert advisor.profiled("x + 1; gc.collect()", CODE) == []


def test_eager_ops_that_are_large_are_no_fault(advisor):
    advisor.define("a = jnp.eye(300)")
    assert advisor.profiled("for _ in range(110):\n    a = a @ a", CODE) == []
