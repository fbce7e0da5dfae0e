import { expect } from 'vitest';
import { platform } from './platform.ts';
import { IDLE, type Scenario, scenario, summaries, view } from './scenario.ts';

const ADDRESS = 'steady_vm.vm';

/** Less memory and fewer CPUs need a restart on every platform. */
function machine(s: Scenario) {
  const name = s.name('vm');
  const write = (body: string, more = '') =>
    s.write(`
      resource "steady_vm" "vm" {
        name = "${name}"
        nics = { net0 = { network = "${platform.networks[0]}" } }
        ${body}
      }
      ${more}`);
  return { name, write };
}

scenario('a restart is announced with its reasons, can be denied, and happens once', async (s) => {
  const { name, write } = machine(s);
  await write(`${IDLE}\n cpus = 2\n memory = "256M"`);
  await s.tf.applyOnly();
  const first = await view(name);

  await write(`${IDLE}\n memory = "128M"\n tags = ["a"]\n restart = "deny"`);
  expect(await s.tf.planError()).toMatch(/Changing cpus and memory needs a restart, and restart is "deny"/);

  await write(`${IDLE}\n memory = "128M"\n tags = ["a"]`);
  const plan = await s.tf.plan();
  expect(plan.changes[ADDRESS].after.last_change).toEqual({
    restarts: true,
    reasons: ['cpus', 'memory'],
    deletes_disks: [],
  });
  expect(plan.changes[ADDRESS].afterUnknown.interfaces).not.toBe(true);
  expect(plan.warnings).toMatchObject([
    { summary: `VM "${name}" will restart`, detail: expect.stringContaining('cpus and memory') },
  ]);
  await s.tf.applyPlan();
  const second = await view(name);
  expect(second).toMatchObject({ running: true, cpus: 1, memoryMiB: 128, tags: ['a'], pending: [] });
  expect(second.boot).not.toBe(first.boot);
  expect((await platform.powerHistory(name)).map((event) => event.running)).toEqual([true, false, true]);
});

scenario(
  'a deferred change waits in pending_restart, can be taken back, and restarts once allowed',
  async (s) => {
    const { name, write } = machine(s);
    await write(`${IDLE}\n cpus = 2\n memory = "256M"`);
    await s.tf.applyOnly();
    const { boot } = await view(name);

    await write(`${IDLE}\n memory = "128M"\n restart = "defer"`);
    await s.tf.apply();
    const deferred = await view(name);
    expect(deferred).toMatchObject({ boot, cpus: 1, memoryMiB: 128 });
    expect(deferred.pending).not.toEqual([]);
    expect((await s.tf.state(ADDRESS)).pending_restart).toEqual(['cpus', 'memory']);

    // The guest still has two CPUs, so going back to two asks nothing of it.
    await write(`${IDLE}\n cpus = 2\n memory = "128M"\n restart = "deny"`);
    await s.tf.apply();
    expect(await view(name)).toMatchObject({ boot, cpus: 2 });

    await write(`${IDLE}\n cpus = 2\n memory = "128M"`);
    expect((await s.tf.plan()).changes[ADDRESS].after).toMatchObject({
      pending_restart: [],
      last_change: { restarts: true, reasons: ['memory'] },
    });
    await s.tf.applyPlan();
    const restarted = await view(name);
    expect(restarted).toMatchObject({ running: true, pending: [] });
    expect(restarted.boot).not.toBe(boot);

    // What somebody else leaves pending is shown, and plans no restart.
    await platform.outside.setMemory(name, 192);
    await write(`${IDLE}\n cpus = 2\n memory = "192M"`);
    await s.tf.apply();
    expect((await view(name)).boot).toBe(restarted.boot);
    expect((await s.tf.state(ADDRESS)).pending_restart).toEqual(['memory']);
  },
  { needs: 'deferred changes' },
);

scenario('an input that is unknown at plan may restart, and deny still holds at apply', async (s) => {
  const { name, write } = machine(s);
  const late = (memory: string, round: number, more = '') =>
    write(
      `${IDLE}\n memory = terraform_data.late.output\n ${more}`,
      `resource "terraform_data" "late" {\n input = "${memory}"\n triggers_replace = ${round}\n}`,
    );
  await late('256M', 0);
  await s.tf.applyOnly();
  const { boot } = await view(name);

  await late('128M', 1, 'restart = "deny"');
  expect(await s.tf.applyError()).toContain('restart is "deny"');
  expect(await view(name)).toMatchObject({ boot, memoryMiB: 256 });

  await late('128M', 2);
  const plan = await s.tf.plan();
  expect(plan.changes[ADDRESS].afterUnknown.last_change).toMatchObject({ restarts: true, reasons: true });
  expect(summaries(plan)).toEqual([`VM "${name}" may restart`]);
  await s.tf.applyPlan();
  const restarted = await view(name);
  expect(restarted.boot).not.toBe(boot);

  // The value turns out as it was, so the update vanishes at apply.
  await late('128M', 3);
  await s.tf.apply();
  expect(await view(name)).toEqual(restarted);
});

scenario('power that changes between plan and apply brings no surprise', async (s) => {
  const { name, write } = machine(s);
  await write(`${IDLE}\n power = "ignore"\n memory = "256M"`);
  await s.tf.applyOnly();

  await write(`${IDLE}\n power = "ignore"\n memory = "192M"`);
  expect((await s.tf.plan()).changes[ADDRESS].after.last_change.restarts).toBe(true);
  await platform.outside.powerOff(name);
  await s.tf.applyPlan();
  expect(await view(name)).toMatchObject({ running: false, memoryMiB: 192 });

  await write(`${IDLE}\n power = "ignore"\n memory = "128M"`);
  expect((await s.tf.plan()).changes[ADDRESS].after.last_change.restarts).toBe(false);
  await platform.outside.powerOn(name);
  const started = await view(name);
  expect(await s.tf.applyPlanError()).toContain('needs a restart, which the plan did not announce');
  expect(await view(name)).toEqual(started);
  await s.tf.apply();
  expect(await view(name)).toMatchObject({ running: true, memoryMiB: 128 });
});

scenario(
  'a guest that ignores shutdown is an error, and keeps running as it was',
  async (s) => {
    const { name, write } = machine(s);
    await write('memory = "256M"\n timeouts = { shutdown = "1s" }');
    await s.tf.applyOnly();
    await platform.outside.ignoreShutdown(name);
    const running = await view(name);

    await write('memory = "128M"\n timeouts = { shutdown = "1s" }');
    expect(await s.tf.applyError()).toMatch(/did not shut down.*force_shutdown = true/s);
    expect(await view(name)).toEqual(running);
    expect((await s.tf.state(ADDRESS)).memory).toBe('256M');

    await write(`memory = "128M"\n ${IDLE}`);
    await s.tf.apply();
    expect(await view(name)).toMatchObject({ running: true, memoryMiB: 128 });
  },
  { oneCli: true },
);
