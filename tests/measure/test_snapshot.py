import ast
import collections
import dataclasses
import gc
import queue
import random
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxmagic._src.measure.snapshot import Snapshot
from jaxmagic._src.measure.state import backups, reach
from jaxmagic._src.measure.statement import Statement
from tests.support.programs import in_fresh_process

halve = jax.jit(lambda a: a / 2, donate_argnums=0)


def statement(text, setup="", **values):
    namespace = {"__name__": "__main__", "jax": jax, "jnp": jnp, "np": np, "halve": halve}
    namespace |= {"collections": collections, "dataclasses": dataclasses, **values}
    exec(compile(setup, "<stdin>", "exec", dont_inherit=True), namespace)
    return Statement(text, ast.parse(text), "<stdin>", namespace)


@pytest.fixture
def only_on_donation(monkeypatch):
    """As for a large model, of which nothing is copied in advance."""
    monkeypatch.setattr(backups, "EARLY_BYTES", 0)


@pytest.mark.parametrize(
    ("setup", "text", "view"),
    [
        ("a = 1", "a += 1; b = 2", "(a, 'b' in globals())"),
        ("a = 1", "del a", "'a' in globals()"),
        ("", "import os as b", "'b' in globals()"),
        ("d = {'a': [1], 'b': 2}", "d['a'].append(2); d['a'] = d.pop('a')", "repr(d)"),
        ("d = collections.OrderedDict(a=1, b=2)", "d.move_to_end('a')", "list(d)"),
        ("d = collections.defaultdict(list)", "d['a'].append(1)", "repr(d)"),
        ("q = (collections.deque([1, 2], 2), {1})", "q[0].append(3); q[1].add(2)", "repr(q)"),
        ("class C: pass\nc = C(); c.a = 1", "c.b = 2; del c.a", "repr(vars(c))"),
        ("class C: pass\nc = C(); c.a = 1", "c.__dict__ = {}", "repr(vars(c))"),
        ("class C: __slots__ = 'a',\nc = C()", "c.a = 1", "hasattr(c, 'a')"),
        ("class C:\n n = 0\n def f(s): type(s).n += 1\nc = C()", "c.f()", "C.n"),
        ("n = 0\ndef f():\n global n\n n += 1\ng = jax.jit(lambda: f())", "g()", "n"),
        ("log = []\nclass C:\n @property\n def p(s): log.append(1)\nc = C()", "c.p", "len(log)"),
        ("def f(seen=[]): seen.append(1)", "f()", "repr(f.__defaults__)"),
        ("def f(): f.calls += 1\nf.calls = 0", "f()", "f.calls"),
        (
            "def make():\n n = 0\n def f():\n  nonlocal n\n  n += 1\n return f\nf = make()",
            "f()",
            "f.__closure__[0].cell_contents",
        ),
        (
            "import functools\nf = functools.partial(lambda l: l.append(1), [])",
            "f()",
            "repr(f.args)",
        ),
        ("g = np.random.default_rng(0)", "g.random()", "repr(g.bit_generator.state)"),
        ("", "np.random.rand()", "np.random.get_state()[2]"),
        ("import random", "random.random()", "random.getstate()"),
        ("r = jax.new_ref(jnp.zeros(2))", "r[0] += 1", "r[...].tolist()"),
    ],
)
def test_state_is_put_back(setup, text, view):
    code = statement(text, setup)
    before = eval(view, code.namespace)
    with Snapshot.of(code):
        code.run()
        assert eval(view, code.namespace) != before
    assert eval(view, code.namespace) == before


@pytest.mark.parametrize(
    ("setup", "text"),
    [
        ("", "halve(a)"),
        ("", "a = halve(a); b = halve(b)"),
        ("class C:\n def f(s): return halve(s.a)\nc = C(); c.a = a", "c.f()"),
        ("def f():\n global b\n b = halve(b)", "f()"),
        ("it = iter([a, b])", "halve(next(it)); halve(next(it))"),
        ("f = halve.lower(a).compile()", "f(a); f(b)"),
        ("c = jax.device_put(a)", "halve(c)"),
    ],
)
def test_donated_arrays_come_back(setup, text, only_on_donation):
    a, b = jnp.arange(4.0), jnp.arange(4.0) + 1
    code = statement(text, setup, a=a, b=b)
    with Snapshot.of(code) as snapshot:
        code.run()
        assert snapshot.deleted()
    assert code.namespace["a"] is a and code.namespace["b"] is b
    assert (a.tolist(), b.tolist()) == ([0, 1, 2, 3], [1, 2, 3, 4])


def test_a_revived_array_keeps_its_type_and_a_key_its_bits(only_on_donation):
    weak, key = jnp.array(3.0), jax.random.key(7)
    split = jax.jit(lambda k: jax.random.fold_in(k, 1), donate_argnums=0)
    code = statement("halve(weak), split(key)", weak=weak, key=key, split=split)
    with Snapshot.of(code) as snapshot:
        code.run()
        assert snapshot.deleted() == ["weak", "key"]
    assert weak.weak_type and not weak.committed and weak == 3
    assert key == jax.random.key(7)


def test_an_array_deleted_by_hand_comes_back_or_is_named():
    a, b = jnp.arange(2), jnp.arange(3.0)
    code = statement("a.delete(); halve(b)", a=a, b=b)
    with Snapshot.of(code) as snapshot:
        code.run()
        lost = snapshot.repeats()
    assert b.tolist() == [0, 1, 2]
    assert lost == ["the deleted array `a`"] if a.is_deleted() else a.tolist() == [0, 1]


def test_what_cannot_be_restored_is_named_and_left_alone(tmp_path):
    with (tmp_path / "log").open("w") as log:
        values = {"it": iter(range(9)), "a": np.zeros(3), "b": np.zeros(3), "jobs": queue.Queue()}
        code = statement(
            "a[0] += b[0] + 1; log.write(str(next(it))); jobs.put(1)", log=log, **values
        )
        with Snapshot.of(code) as snapshot:
            code.run()
            repeats = snapshot.repeats()
    assert repeats == ["the iterator `it`", "the file `log`", "what was written into `a`"]
    assert (next(values["it"]), values["a"][0], values["jobs"].get_nowait()) == (1, 1, 1)


def test_changes_are_named_as_the_user_would():
    code = statement("c.d['k'] = 5; n = 6", "class C: pass\nc = C(); c.d = {}")
    with Snapshot.of(code) as snapshot:
        code.run()
        assert {c.name: c.read() for c in snapshot.changes()} == {"c.d['k']": 5, "n": 6}


def test_a_big_dataset_does_not_crowd_out_the_model(monkeypatch):
    monkeypatch.setattr(reach, "MOST_OBJECTS", 1000)
    model = [[[[{"step": 0}]]]]
    data = [{"row": n} for n in range(5000)]
    code = statement("data; model[0][0][0][0]['step'] += 1", data=data, model=model)
    with Snapshot.of(code) as snapshot:
        code.run()
        assert not snapshot.reach.complete
    assert model == [[[[{"step": 0}]]]]


def test_a_closed_snapshot_keeps_nothing_alive():
    code = statement("halve(a)", a=jnp.ones(4))
    alive = weakref.ref(code.namespace["a"])
    gc.disable()
    try:
        with Snapshot.of(code) as snapshot:
            code.run()
        del code.namespace["a"]
        assert alive() is None, snapshot
    finally:
        gc.enable()


@pytest.mark.pure
@pytest.mark.parametrize("seed", range(20))
def test_random_edits_of_a_random_structure_are_undone(seed):
    rng = random.Random(seed)
    nodes = [{}]
    for _ in range(30):
        nodes.append(rng.choice([dict, list, collections.deque, collections.OrderedDict])())
        attach(rng.choice(nodes[:-1]), nodes[-1], rng)
    before = repr(nodes[0])
    with Snapshot.of_values({"root": nodes[0]}):
        for _ in range(30):
            node = rng.choice(nodes)
            node.clear() if rng.random() < 0.3 else attach(node, rng.choice(nodes), rng)
    assert repr(nodes[0]) == before


def attach(parent, child, rng):
    if isinstance(parent, dict):
        parent[rng.random()] = child
    else:
        parent.insert(0, child)


@pytest.mark.slow
@pytest.mark.versions
def test_sharded_and_placed_arrays_come_back_where_they_were(tmp_path):
    script = """
        import jax, numpy as np
        jax.config.update("jax_num_cpu_devices", 2)
        from jaxmagic._src.measure.snapshot import Snapshot

        mesh = jax.make_mesh((2,), ("x",))
        split = jax.device_put(np.arange(4.0), jax.NamedSharding(mesh, jax.P("x")))
        with jax.default_device(jax.devices()[1]):
            loose = jax.numpy.arange(4.0)
        halve = jax.jit(lambda a: a / 2, donate_argnums=0)
        contexts = [(split, jax.set_mesh, mesh), (loose, jax.default_device, jax.devices()[1])]
        for a, context, where in contexts:
            before = a.sharding, a.committed, [s.data.tolist() for s in a.addressable_shards]
            with Snapshot.of_values({"a": a}), context(where):
                halve(a)
                assert a.is_deleted()
            after = a.sharding, a.committed, [s.data.tolist() for s in a.addressable_shards]
            assert before == after and a.tolist() == [0, 1, 2, 3]
    """
    in_fresh_process(script, tmp_path)
