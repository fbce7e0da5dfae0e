// Random edits, at and past the limits. Every plan that passes applies, says whether it restarts, and leaves the
// container that its configuration alone would give.
import fc from 'fast-check';
import { expect } from 'vitest';
import { NETWORK, OTHER_NETWORK, OTHER_STORAGE, resource, STORAGE, server, site } from './support.ts';

const STEPS = Number(process.env.STEADY_STEPS ?? 60);
const SEED = Number(process.env.STEADY_SEED ?? 1);

const any = (...values) => fc.constantFrom(...values);
const some = (model) => fc.record(model, { requiredKeys: [] });
const nic = fc.record(
  {
    network: any(NETWORK, OTHER_NETWORK),
    mtu: any(1400, 1500, 1500, 9000),
    connected: fc.boolean(),
    ipv4: any({ address: 'dhcp' }, { address: '192.0.2.7/24', gateway: '192.0.2.1' }),
    ipv6: any({ address: 'auto' }, { address: '2001:DB8::7/64' }),
  },
  { requiredKeys: ['network'] },
);
const mount = (path: string) =>
  fc.record(
    {
      path: any(path, `${path}/x`),
      size: any('16MiB', '16MiB', '24MiB', '32MiB'),
      storage: any(STORAGE, OTHER_STORAGE),
      backup: fc.boolean(),
      options: any([], ['noatime']),
    },
    { requiredKeys: ['path', 'size', 'storage'] },
  );
const FIELDS = {
  power: any('on', 'on', 'off'),
  restart: any('allow', 'allow', 'defer', 'deny'),
  protect: any(false, false, false, true),
  description: any('', 'One', 'Two\n\nlines '),
  tags: any([], ['a', 'B']),
  cpus: any(0, 1, 2),
  memory: any('64MiB', '128MiB', '100KiB'),
  swap: any('0MiB', '64MiB'),
  features: some({ nesting: fc.boolean() }),
  dns_servers: any([], ['192.0.2.53']),
  dns_domain: any('', 'example.com'),
  environment: some({ A: any('1', ''), B: any('two words') }),
  nics: some({ net0: nic, net11: nic }),
  mounts: some({ mp0: mount('/a'), mp1: mount('/b') }),
  proxmox: some({ cpu_units: any(0, 50), config: some({ tty: any('1', '7'), cpulimit: any('0.5') }) }),
};
const edit = fc.oneof(
  ...Object.entries(FIELDS).map(([name, value]) =>
    fc.record({ [name]: fc.option(value, { nil: undefined, freq: 4 }) }),
  ),
);

/** Without what differs between any two containers. */
function comparable({ digest, hostname, description, env = '', ...config }) {
  const plain = (value) => String(value).replace(/:[^,]*disk-\d[^,]*|hwaddr=[^,]*/g, '');
  return {
    ...Object.fromEntries(Object.entries(config).map(([key, value]) => [key, plain(value)])),
    notes: description.replace(/<!--.*/s, ''),
    env: env.split('\0').sort(),
  };
}

site('history does not matter, and no plan lies', async (s) => {
  const ct = resource();
  let [declared, applied] = [{}, 0];
  await ct.settle(s.inputs());
  for (const edits of fc.sample(fc.array(edit, { minLength: 1, maxLength: 3 }), { seed: SEED, numRuns: STEPS })) {
    const next = JSON.parse(JSON.stringify(Object.assign({}, declared, ...edits)));
    const plan = await ct.plan(s.inputs(next));
    if (plan.action !== 'update') continue;
    const [pid, volumes, context] = [
      await s.pid(),
      ct.state.volumes,
      `${JSON.stringify(declared)} to ${JSON.stringify(next)}`,
    ];
    expect(await ct.apply(plan, s.inputs(next)), context).toEqual([]);
    expect((await ct.plan(s.inputs(next))).action, context).toBe('none');
    const [pidNow, { restarts, deletes_disks: deleted }] = [await s.pid(), plan.planned.last_change];
    expect(Boolean(pid && pidNow && pid !== pidNow), context).toBe(restarts);
    expect(
      Object.keys(volumes)
        .filter((slot) => !ct.state.volumes[slot])
        .sort(),
      context,
    ).toEqual(deleted.toSorted());
    for (const slot of deleted)
      if (!Object.values(ct.state.volumes).includes(volumes[slot]))
        expect(await server.hasVolume(volumes[slot]), context).toBe(false);
    declared = next;
    if (++applied % 10 > 0) continue;
    const twin = resource();
    await twin.settle(s.inputs({ ...next, power: 'off' }, 'twin'));
    expect(comparable(await s.config()), context).toEqual(comparable(await s.config('twin')));
    await twin.settle(s.inputs({ ...next, power: 'off', protect: false }, 'twin'));
    await twin.destroy();
  }
  expect(applied).toBeGreaterThan(STEPS / 4);
});
