import { expect } from 'vitest';
import { platform } from './platform.ts';
import { type Scenario, scenario, summaries, view } from './scenario.ts';

/** Three guests without a system, which never report an address. */
function cluster(s: Scenario) {
  const names = [0, 1, 2].map((at) => s.name(`node${at}`));
  const node = (at: number, memory: string, more = 'timeouts = { shutdown = "1s" }') => `
    resource "steady_vm" "node${at}" {
      name           = "${names[at]}"
      memory         = "${memory}"
      agent          = true
      nics           = { net0 = { network = "${platform.networks[0]}" } }
      restart_group  = "cluster"
      force_shutdown = true
      ${more}
    }`;
  const events = async () =>
    (await Promise.all(names.map((name) => platform.powerHistory(name)))).flat().sort((a, b) => a.at - b.at);
  return { names, node, events };
}

scenario('a member goes down only while the others are up', async (s) => {
  const { names, node, events } = cluster(s);
  const write = (memory: string) => s.write(node(0, memory) + node(1, memory) + node(2, '192M'));
  await write('192M');
  await s.tf.applyOnly();

  await write('160M');
  expect(summaries(await s.tf.plan())).toContain(`VM "${names[0]}" has no sign of readiness for its restart group`);
  await platform.outside.powerOff(names[2]);
  const healthy = await Promise.all(names.slice(0, 2).map(view));
  expect(await s.tf.applyPlanError()).toContain(`"${names[2]}" in restart group "cluster" is off`);
  expect(await Promise.all(names.slice(0, 2).map(view))).toEqual(healthy);

  // This plan starts the one that is off, and the others wait for that.
  const earlier = (await events()).length;
  await s.tf.apply();
  expect((await events()).slice(earlier).map(({ running }) => running)).toEqual([true, false, true, false, true]);
});

scenario(
  'a member that does not come back keeps the rest up, however often the apply is retried',
  async (s) => {
    const { names, node } = cluster(s);
    await s.write([0, 1, 2].map((at) => node(at, '192M')).join(''));
    await s.tf.applyOnly();
    const healthy = await Promise.all(names.slice(1).map(view));

    const inVain = 'wait_for = { cidr = "203.0.113.0/24" }\n timeouts = { shutdown = "1s", update = "8s" }';
    await s.write(node(0, '160M', inVain) + node(1, '160M') + node(2, '160M'));
    expect(await s.tf.applyError()).toContain('reported no address');
    for (const flags of [[], ['-target=steady_vm.node1']])
      expect(await s.tf.applyError(...flags)).toContain(`"${names[0]}" in restart group "cluster" reports no address`);
    expect(await Promise.all(names.slice(1).map(view))).toEqual(healthy);

    await s.write(
      node(0, '160M', 'power = "off"\n timeouts = { shutdown = "1s" }') + node(1, '160M') + node(2, '160M'),
    );
    await s.tf.apply();
    expect((await view(names[2])).memoryMiB).toBe(160);
  },
  { oneCli: true },
);
