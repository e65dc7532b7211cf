import pytest

from tests.support.programs import in_fresh_process


@pytest.mark.slow
@pytest.mark.versions
def test_the_fence_waits_for_work_on_one_some_or_all_devices(tmp_path):
    script = """
        import jax, jax.numpy as jnp, numpy as np
        from jaxmagic._src.jax_compat import fence
        jax.config.update("jax_num_cpu_devices", 4)
        f = jax.jit(lambda a: jnp.sin(a @ a.T) @ a)
        for devices in (jax.devices()[3:], jax.devices()[1:3], jax.devices()):
            rows = jax.NamedSharding(jax.sharding.Mesh(devices, "rows"), jax.P("rows"))
            a = jax.device_put(np.ones((640, 640), np.float32), rows)
            for _ in range(5):
                result = f(f(a))
                fence.wait()
                assert result.is_ready(), len(devices)
    """
    in_fresh_process(script, tmp_path)
