// Readiness, HA and the restart action, with guests that boot and answer.

import { expect } from 'vitest';
import { clis, Workspace } from '../support/workspace.ts';
import { providerBlock, ROLE } from './cluster.ts';
import { GUEST, lab } from './lab.ts';

const members = (memory: string, more = '') => `
  resource "steady_cloned_vm" "node" {
    count         = 3
    name          = "node\${count.index}"
    clone         = { vm = "debian-template" }
    memory        = "${memory}"
    nics          = { net0 = { ipv4 = { address = "192.0.2.1\${count.index}/24" } } }
    restart_group = "etcd"
    timeouts      = { update = "3s" }
    ${more}
  }`;

lab('a member that has answered is waited for, with a static address and no wait_for', async (l) => {
  const { tf, write } = await l.workspace();
  const boots = () => [0, 1, 2].map((at) => l.vm(`node${at}`).bootId);
  await write(members('1GiB', 'wait_for = { address = "ipv4" }'));
  await tf.applyOnly();
  const before = boots();
  l.sandbox.setGuest(l.vm('node1').vmid, { agent: 'silent' });

  await write(members('768MiB'));
  for (let attempt = 0; attempt < 2; attempt++) expect(await tf.applyError()).toContain('node1');
  expect(boots().map((boot, at) => boot === before[at])).toEqual([true, false, true]);
  l.sandbox.setGuest(l.vm('node1').vmid, {});
  await tf.apply();

  await write(members('768MiB', 'replace_on = ["cloud_init"]\n cloud_init = { user = "dev" }'));
  const { warnings } = await tf.plan();
  expect(warnings.map(({ detail }) => detail).join()).toMatch(/all go down together.*rebuild_on/);
});

lab('HA does not cut the power of a guest that ignores its shutdown', async (l) => {
  const inputs = { ...GUEST, memory: '1GiB', timeouts: { shutdown: '1s' } };
  const token = (privileges: string[]) => ({ api_token: l.sandbox.createToken({ '/': privileges }) });
  const vm = l.resource('steady_cloned_vm', token([...ROLE, 'Sys.Console', 'Sys.Audit']));
  await vm.settle(inputs);
  const { vmid, bootId } = l.vm();
  await l.sandbox.call('POST', '/cluster/ha/resources', { sid: `vm:${vmid}`, state: 'started' });
  const haState = async () => (await l.sandbox.call('GET', `/cluster/ha/resources/vm:${vmid}`)).state;
  l.sandbox.setGuest(vmid, { ignoresShutdown: true });

  const smaller = { ...inputs, memory: '768MiB' };
  const lesser = l.resource('steady_cloned_vm', token(ROLE.filter((name) => name !== 'Sys.Console')));
  lesser.instance = vm.instance;
  expect(await lesser.planError(smaller)).toMatch(/force_shutdown.*Sys.Console/);
  expect(await vm.applyError(smaller)).toContain('still runs');
  expect([l.vm().bootId, await haState()]).toEqual([bootId, 'started']);

  l.sandbox.setGuest(vmid, {});
  await vm.settle(smaller);
  expect([l.vm().running, l.vm().bootId === bootId, await haState()]).toEqual([true, false, 'started']);
});

if (clis.includes('terraform')) {
  lab('the restart action heeds restart = "deny" and a member that is down', async (l) => {
    const tf = await Workspace.create('terraform');
    // The first command also runs `init`, where the provider is launched.
    await tf.write(providerBlock(l.connection));
    // Actions came with 1.14.
    if (Number(JSON.parse((await tf.run('version', '-json')).stdout).terraform_version.split('.')[1]) < 14) return;
    const write = (more: string) =>
      tf.write(`${providerBlock(l.connection)}${members('1GiB', `wait_for = { address = "ipv4" }\n ${more}`)}
        action "steady_restart" "first" {
          config { vm = steady_cloned_vm.node[0].id }
        }`);
    const invoke = '-invoke=action.steady_restart.first';
    await write('restart = "deny"');
    await tf.applyOnly();
    const { bootId } = l.vm('node0');
    expect(await tf.applyError(invoke)).toContain('restart = "deny"');

    await write('');
    await tf.applyOnly();
    l.sandbox.setGuest(l.vm('node2').vmid, { agent: 'silent' });
    expect(await tf.applyError(invoke)).toContain('"node2" in restart group "etcd" reports no address');
    expect(l.vm('node0').bootId).toBe(bootId);
    l.sandbox.setGuest(l.vm('node2').vmid, {});
    expect((await tf.applyOnly(invoke)).warnings.map(({ detail }) => detail).join()).toContain('one member at a time');
    expect(l.vm('node0').bootId).not.toBe(bootId);
  });
}
