// What is live and what restarts. The expected impacts are from the recordings, and from pve-container's hot-plug code.
import { expect } from 'vitest';
import { NETWORK, OTHER_NETWORK, OTHER_STORAGE, resource, server, site } from './support.ts';

const NIC = { network: NETWORK, ipv4: { address: '192.0.2.10/24' } };
const DATA = { path: '/srv', size: '16MiB' };
const BASE = { nics: { net0: NIC }, mounts: { mp0: DATA } };
const nic = (more) => ({ nics: { net0: { ...NIC, ...more } } });
const mount = (more) => ({ mounts: { mp0: { ...DATA, ...more } } });

/** The edit, whether it restarts, and what Proxmox then has under a key. */
const SAMPLES = [
  [{ cpus: 2 }, false, 'cores', /^2$/],
  [{ memory: '128MiB' }, false, 'memory', /^128$/],
  [{ swap: '0MiB' }, false, 'swap', /^0$/],
  [{ description: 'Two\nlines' }, false, 'description', /^Two\nlines\n/],
  [{ tags: ['web'] }, false, 'tags', /^web$/],
  [{ start_on_boot: true }, false, 'onboot', /^1$/],
  [{ proxmox: { startup: 'order=2' } }, false, 'startup', /^order=2$/],
  [{ proxmox: { cpu_units: 50 } }, false, 'cpuunits', /^50$/],
  [{ proxmox: { config: { cpulimit: '1.5' } } }, false, 'cpulimit', /^1\.5$/],
  [nic({ network: OTHER_NETWORK }), false, 'net0', new RegExp(`bridge=${OTHER_NETWORK}`)],
  [nic({ connected: false }), false, 'net0', /link_down=1/],
  [
    nic({ ipv4: { address: '192.0.2.11/24', gateway: '192.0.2.1' } }),
    false,
    'net0',
    /gw=192.0.2.1,.*ip=192.0.2.11\/24/,
  ],
  [{ nics: { net0: NIC, net1: { network: NETWORK } } }, false, 'net1', /^name=eth1,/],
  [nic({ mtu: 1400 }), true, 'net0', /mtu=1400/],
  [{ dns_servers: ['192.0.2.53'] }, true, 'nameserver', /^192.0.2.53$/],
  [{ features: { nesting: true } }, true, 'features', /^nesting=1$/],
  [{ environment: { MODE: 'a b,c=d' } }, true, 'env', /^MODE=a b,c=d$/],
  [{ proxmox: { config: { tty: '1' } } }, true, 'tty', /^1$/],
  [mount({ path: '/data' }), true, 'mp0', /mp=\/data/],
  [mount({ read_only: true }), true, 'mp0', /ro=1/],
];

site('each edit restarts only if it must, keeps the MAC, and is undone by removing it', async (s) => {
  const ct = resource();
  await ct.settle(s.inputs(BASE));
  const { digest, ...before } = await s.config();
  for (const [edit, restarts, key, value] of SAMPLES) {
    await s.change(ct, s.inputs({ ...BASE, ...edit }), restarts);
    expect(String((await s.config())[key]), JSON.stringify(edit)).toMatch(value);
    await s.change(ct, s.inputs(BASE), restarts);
    expect(await s.config(), JSON.stringify(edit)).toEqual({ ...before, digest: expect.anything() });
  }
});

site('a restart can be denied or deferred, and a deferred value that is removed does not come back', async (s) => {
  const ct = resource();
  const inputs = (more) => s.inputs({ ...BASE, restart: 'defer', ...more });
  await ct.settle(inputs({ dns_domain: 'a.example' }));
  const pid = await s.pid();
  expect(await ct.planError(inputs({ restart: 'deny', dns_domain: 'b.example' }))).toContain('needs a restart');

  await ct.settle(inputs({ dns_domain: 'b.example', dns_servers: ['192.0.2.53'], ...mount({ path: '/data' }) }));
  expect([await s.pending(), ct.state.pending_restart]).toEqual([
    ['mp0', 'nameserver', 'searchdomain'],
    ['dns_domain', 'dns_servers', 'mounts.mp0.path'],
  ]);
  const later = inputs(mount({ path: '/data', size: '32MiB' }));
  await ct.settle(later);
  expect([await s.pending(), await s.pid()]).toEqual([['mp0', 'searchdomain'], pid]);

  await s.change(ct, { ...later, restart: 'allow' }, true);
  const config = await s.config();
  expect([config.searchdomain, config.nameserver]).toEqual([undefined, undefined]);
  expect(config.mp0).toMatch(/mp=\/data,.*size=32M/);
});

site('a mount moves to another storage, and a protected container takes a new one but gives none up', async (s) => {
  const ct = resource();
  await ct.settle(s.inputs({ ...mount({}), protect: true }));
  const old = await s.volume('mp0');
  const mounts = { mp0: { ...DATA, storage: OTHER_STORAGE }, mp1: { path: '/logs', size: '16MiB' } };
  const plan = await s.change(ct, s.inputs({ mounts, protect: true }), true);
  expect([plan.planned.last_change.deletes_disks, await server.hasVolume(old)]).toEqual([[], false]);
  expect([ct.state.volumes.mp0.split(':')[0], (await s.config()).protection]).toEqual([OTHER_STORAGE, 1]);
  expect(await ct.planError(s.inputs({ protect: true }))).toContain('which is protected');
  expect((await ct.destroy()).join()).toContain('protected');
});

site('bad input is refused at plan, by name', async (s) => {
  const cases = {
    'image.*needs a source': { image: undefined },
    'image.*no container template': { image: 'local:vztmpl/none.tar.gz' },
    'clone and image cannot': { clone: { container: 'golden' } },
    'ssh_keys.*A clone keeps': { image: undefined, clone: { container: 'golden' }, ssh_keys: ['ssh-ed25519 AAAA'] },
    'password.*5 characters': { password: 'abc' },
    'name.*DNS names': { name: 'a_b' },
    'mp0.*needs a path': { mounts: { mp0: { size: '16MiB' } } },
    'mp0.*needs a size': { mounts: { mp0: { path: '/srv' } } },
    'mp1.path.*mounted there too': { mounts: { mp0: DATA, mp1: DATA } },
    'mp0.path.*absolute': mount({ path: '/srv,ro=1' }),
    'rootfs.path': { mounts: { rootfs: { path: '/srv' } } },
    'mp0.storage.*does not exist': mount({ storage: 'none' }),
    'mp0.quota': mount({ quota: true }),
    'net0.network.*no network': nic({ network: 'none' }),
    'net0.mtu': nic({ mtu: 9000 }),
    'net0.ip.*ipv4': nic({ ipv4: undefined, ip: 'dhcp' }),
    'config.cores.*Set cpus': { proxmox: { config: { cores: '2' } } },
    'config.timezon.*no key': { proxmox: { config: { timezon: 'UTC' } } },
    'wait_for.cloud_init': { wait_for: { cloud_init: true } },
  };
  for (const [message, more] of Object.entries(cases))
    expect.soft(await resource().planError(s.inputs(more))).toMatch(new RegExp(message));
});
