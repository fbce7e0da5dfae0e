// Users' text stays text: it arrives as it is, or is refused at plan by the attribute's name.
import { expect } from 'vitest';
import { NETWORK, resource, server, site } from './support.ts';

const TEXTS = [
  'a,ro=1',
  'a=b;c',
  'a b',
  '%41&x+',
  '"\'<a>$(id)${x}',
  'é語',
  'a\nlxc.init.cmd: x',
  '<!-- steady 1 x -->',
  '../a',
];

/** The inputs with the text, and where Proxmox should then have it. */
const PLACES = {
  description: (text) => [{ description: text }, ({ description }) => description.startsWith(`${text}\n`)],
  tags: (text) => [{ tags: [text] }, ({ tags }) => tags === text],
  dns_domain: (text) => [{ dns_domain: text }, ({ searchdomain }) => searchdomain === text],
  'environment.A': (text) => [{ environment: { A: text } }, ({ env }) => env === `A=${text}`],
  'mounts.mp0.path': (text) => [
    { mounts: { mp0: { path: `/${text}`, host_path: '/srv' } } },
    ({ mp0 }) => mp0 === `/srv,mp=/${text}`,
  ],
  'mounts.mp0.host_path': (text) => [
    { mounts: { mp0: { path: '/a', host_path: `/${text}` } } },
    ({ mp0 }) => mp0 === `/${text},mp=/a`,
  ],
  'mounts.mp0': (text) => [{ mounts: { mp0: { path: '/a', attach: text } } }, () => false],
  'mounts.mp0.storage': (text) => [{ mounts: { mp0: { path: '/a', size: '16MiB', storage: text } } }, () => false],
  'nics.net0.name': (text) => [{ nics: { net0: { network: NETWORK, name: text } } }, () => false],
  'nics.net0.network': (text) => [{ nics: { net0: { network: text } } }, () => false],
  'devices.dev0.path': (text) => [{ devices: { dev0: { path: `/dev/${text}` } } }, () => false],
  'features.mount': (text) => [{ features: { mount: [text] } }, () => false],
  'proxmox.hookscript': (text) => [{ proxmox: { hookscript: text } }, () => false],
  'proxmox.config.entrypoint': (text) => [
    { proxmox: { config: { entrypoint: text } } },
    ({ entrypoint }) => entrypoint === text,
  ],
};

site('hostile text arrives unchanged, or is refused by name', async (s) => {
  const ct = resource('steady_container', server.rootConnection);
  await ct.settle(s.inputs({ power: 'off' }));
  for (const [name, place] of Object.entries(PLACES)) {
    await ct.settle(s.inputs({ power: 'off' }));
    for (const text of TEXTS) {
      const [more, hasIt] = place(text);
      const inputs = s.inputs({ power: 'off', ...more });
      const plan = await ct.plan(inputs);
      if (plan.action === 'refused') expect.soft(plan.errors.join(), `${name} = ${text}`).toContain(name);
      else {
        await ct.settle(inputs);
        expect.soft(hasIt(await s.config()), `${name} = ${text}`).toBe(true);
      }
    }
  }
});
