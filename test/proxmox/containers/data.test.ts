// A container's volumes go only through the gate, and a container is told from a stranger on its id.
import { expect } from 'vitest';
import { clis } from '../../support/workspace.ts';
import { IMAGE, NETWORK, resource, STORAGE, server, site, TEMPLATE_URL, THIN_STORAGE } from './support.ts';

const OFF = { power: 'off' };
const DATA = { path: '/srv', size: '16MiB' };

site('a disk with a file system outlives its container, and grows while none runs with it', async (s) => {
  const [disk, ct] = [resource('steady_disk'), resource()];
  await disk.settle({ size: '16MiB', file_system: true });
  const { id } = disk.state;
  const inputs = s.inputs({ mounts: { mp0: { path: '/data', attach: id } } });
  await ct.settle(inputs);
  expect(await disk.planError({ size: '32MiB', file_system: true })).toContain('power = "off"');
  await ct.settle({ ...inputs, ...OFF });
  await disk.settle({ size: '32MiB', file_system: true });
  expect([disk.state.id, disk.state.capacity]).toEqual([id, 32 * 2 ** 20]);

  await ct.settle(s.inputs(OFF));
  expect(JSON.stringify(await s.config())).not.toContain(id);
  await ct.settle(inputs);
  expect([await ct.destroy(), await server.hasVolume(id)]).toEqual([[], true]);
  expect([await disk.destroy(), await server.hasVolume(id)]).toEqual([[], false]);
  const left = await server.call('GET', `/nodes/${server.node}/storage/local/content`, { content: 'vztmpl' });
  expect([
    JSON.stringify(left).includes('steady-formatting'),
    await server.call('GET', `/nodes/${server.node}/lxc`),
  ]).toEqual([false, []]);
});

site("a volume that bears the container's id is kept once it is attached, or if somebody else added it", async (s) => {
  const ct = resource();
  await ct.settle(s.inputs({ mounts: { mp0: DATA } }));
  await s.call('PUT', '/config', { mp5: `${STORAGE}:0.015625,mp=/theirs` });
  const [root, own, theirs] = [await s.volume('rootfs'), await s.volume('mp0'), await s.volume('mp5')];
  const older = structuredClone(ct.instance);
  await s.change(ct, s.inputs({ mounts: { mp0: { path: '/srv', attach: own } } }), false);

  ct.instance = older;
  expect(await ct.destroy()).toEqual([]);
  expect(await Promise.all([root, own, theirs].map(server.hasVolume))).toEqual([false, true, true]);
  for (const volume of [own, theirs])
    await server.call('DELETE', `/nodes/${server.node}/storage/${STORAGE}/content/${volume}`);
});

site('a stranger on its id is left alone, but new notes make no stranger', async (s) => {
  const ct = resource();
  const inputs = s.inputs({ ...OFF, description: 'Ours' });
  await ct.settle(inputs);
  const { id, uuid } = ct.state;
  await s.call('PUT', '/config', { description: 'Rewritten' });
  expect((await ct.settle(inputs)).action).toBe('update');
  expect([ct.state.uuid, (await s.config()).description]).toEqual([uuid, expect.stringMatching(/^Ours\n/)]);

  await s.call('DELETE', '');
  await s.byHand({ vmid: id });
  expect([await ct.destroy(), await s.exists()]).toEqual([[], true]);
});

site('an imported container stays the same through a new name, a new MAC and its first change', async (s) => {
  const ct = resource();
  await ct.import(await s.byHand({ net0: `name=eth0,bridge=${NETWORK}` }));
  const { uuid } = ct.state;
  await ct.settle({ name: s.name(), ...OFF });
  await s.call('PUT', '/config', { net0: `name=eth0,bridge=${NETWORK}` });
  expect((await ct.settle({ name: s.name('renamed'), ...OFF })).action).toBe('update');
  expect([ct.state.uuid, await s.exists('renamed')]).toEqual([uuid, true]);
});

site('a snapshot keeps its volumes, and can be cloned while the container runs', async (s) => {
  const [ct, snapshot] = [resource(), resource('steady_snapshot')];
  const root = { rootfs: { size: '32MiB', storage: THIN_STORAGE } };
  await ct.settle(s.inputs({ mounts: { ...root, mp0: { ...DATA, storage: THIN_STORAGE } } }));
  expect(await snapshot.planError({ vm: s.name(), name: 'one', memory: true })).toContain('cannot hold its memory');
  await snapshot.settle({ vm: s.name(), name: 'one', description: 'Before' });
  expect(await ct.planError(s.inputs({ mounts: root }))).toContain('part of the snapshot "one"');

  const copy = { name: s.name('copy'), ...OFF };
  expect(await resource().planError({ ...copy, clone: { container: s.name() } })).toContain(
    'cannot copy a container that runs',
  );
  await resource().settle({ ...copy, clone: { container: s.name(), snapshot: 'one' }, remove: ['mp0'] });
  expect(Object.keys(await s.config('copy')).filter((key) => /^(mp|unused)/.test(key))).toEqual([]);
  expect([await snapshot.destroy(), (await s.call('GET', '/snapshot')).length]).toEqual([[], 1]);
});

for (const cli of clis) {
  site(`an image, a template, its clones and a disk are made and destroyed in one run [${cli}]`, async (s) => {
    const { tf, write } = await s.workspace(cli);
    const hcl = (fileSystem: boolean) => `
      resource "steady_image" "os" {
        url     = "${TEMPLATE_URL}"
        storage = "${IMAGE.split(':')[0]}"
      }
      resource "steady_disk" "data" {
        size        = "16MiB"
        file_system = ${fileSystem}
      }
      resource "steady_container" "golden" {
        name        = "${s.name('golden')}"
        image       = steady_image.os.id
        template    = true
        password_wo = "never in state"
        mounts      = { rootfs = { size = "32MiB", storage = "${THIN_STORAGE}" } }
      }
      resource "steady_container" "web" {
        for_each = toset(["${s.name('a')}", "${s.name('b')}"])
        name     = each.key
        clone    = { container = steady_container.golden.id, linked = true }
        power    = "off"
      }
      resource "steady_container" "db" {
        name   = "${s.name()}"
        clone  = { container = steady_container.golden.name }
        mounts = { mp1 = { path = "/data", attach = steady_disk.data.id } }
      }
      data "steady_container" "db" { name = steady_container.db.id }
      data "steady_containers" "all" { depends_on = [steady_container.web] }
      output "path" { value = data.steady_container.db.mounts.mp1.path }
      output "names" { value = data.steady_containers.all.containers[*].name }`;
    await write(hcl(false));
    expect(await tf.planError()).toContain('file_system = true');
    await write(hcl(true).replace('depends_on = [', 'depends_on = [steady_container.db, '));
    await tf.apply();
    expect([(await s.config('golden')).template, await tf.output('path')]).toEqual([1, '/data']);
    expect(await tf.output('names')).toEqual(expect.arrayContaining([s.name('a'), s.name('golden')]));
    const instance = await tf.instance('steady_container.golden');
    expect(JSON.stringify(instance) + Buffer.from(instance.private, 'base64')).not.toContain('never in state');

    const volumes = await Promise.all([s.volume('rootfs', 'golden'), s.volume('rootfs', 'a'), s.volume('mp1')]);
    await tf.destroy();
    expect(await Promise.all(volumes.map(server.hasVolume))).toEqual([false, false, false]);
  });
}
