import type { Cluster, Mapping } from '../cluster.ts';
import { fail, failingAs } from '../errors.ts';
import type { Job } from '../job.ts';
import { configId, configIds, nodeName } from '../schema/formats.ts';
import type { Spec, Specs } from '../schema/spec.ts';
import {
  each,
  flag,
  integer,
  matching,
  parseProperties,
  required,
  shaped,
  text,
  upTo,
  verify,
} from '../schema/spec.ts';
import { checkDigest, digestOf, edited, tidied } from '../settings.ts';
import type { Params, Route } from './route.ts';
import { route } from './route.ts';

const ANY_PRIVILEGE = ['Mapping.Use', 'Mapping.Modify', 'Mapping.Audit'];
const [description, node] = [upTo(4096), required(nodeName)];
const deviceId = matching(/[0-9a-fA-F]{4}:[0-9a-fA-F]{4}/);
const DEVICES = {
  pci: shaped({
    path: required(matching(/[a-f0-9]{4,}:[a-f0-9]{2}:[a-f0-9]{2}(\.[a-f0-9])?(;.+)?/)),
    id: required(deviceId),
    node,
    'subsystem-id': deviceId,
    iommugroup: integer(),
    description,
  }),
  usb: shaped({ id: required(deviceId), node, path: matching(/\d+-\d+(\.\d+)*/), description }),
  dir: shaped({ node, path: required(text) }),
};

type Kind = keyof typeof DEVICES;

function devicesIn(kind: Kind, params: Params): string[] {
  const map = params.array('map');
  for (const [at, device] of map.entries()) verify({ [`map[${at}]`]: DEVICES[kind] }, { [`map[${at}]`]: device });
  const nodes = kind === 'dir' ? map.map((device) => parseProperties(DEVICES.dir, device).node) : [];
  const twice = nodes.find((name, at) => nodes.indexOf(name) !== at);
  return twice ? fail(`Node '${twice}' is specified 2 times.`) : map;
}

/** A node has the devices of the default cluster's mappings, and any directory. */
function checksOf({ hostDevices }: Cluster, kind: Kind, { map }: Mapping, name: string): unknown[] {
  const own = map.map((device) => parseProperties(DEVICES[kind], device)).filter((device) => device.node === name);
  if (own.length === 0) return [{ severity: 'warning', message: `No mapping for node ${name}.` }];
  return own
    .filter(({ id = '' }) => kind !== 'dir' && !hostDevices.has(id))
    .map(({ id, path }) => ({
      severity: 'error',
      message: `Invalid configuration: ${kind} device '${kind === 'pci' ? path : id}' not found\n`,
    }));
}

function routesFor(kind: Kind, settings: Specs): Route[] {
  const path = `/cluster/mapping/${kind}`;
  const need: [string, string] = [`/mapping/${kind}`, 'Mapping.Modify'];
  const what = kind === 'dir' ? 'directory mapping failed' : 'hardware mapping failed';
  const map: Spec = { type: 'array' };
  const describe = ({ cluster }: Job, id: string): Record<string, unknown> => {
    const mapping = cluster.mappings[kind].get(id) ?? fail(`mapping '${id}' not found`);
    return { type: kind, map: mapping.map, ...mapping.settings, digest: digestOf(cluster.mappings[kind]) };
  };
  return [
    route(`GET ${path}`, { params: { 'check-node': nodeName } }, (job, params) =>
      [...job.cluster.mappings[kind]]
        .filter(([id]) => job.caller.has(`/mapping/${kind}/${id}`, ...ANY_PRIVILEGE))
        .map(([id, mapping]) => {
          const name = params.optional('check-node');
          return {
            id,
            ...describe(job, id),
            [kind === 'usb' ? 'errors' : 'checks']: name && checksOf(job.cluster, kind, mapping, name),
          };
        }),
    ),
    route(`GET ${path}/{id}`, { need: [`/mapping/${kind}/{id}`, ...ANY_PRIVILEGE] }, (job, params) =>
      describe(job, params.text('id')),
    ),
    route(
      `POST ${path}`,
      { params: { ...settings, id: required(configId), map: required(map) }, need },
      ({ cluster }, params) => {
        const [id, devices] = [params.text('id'), devicesIn(kind, params)];
        if (cluster.mappings[kind].has(id)) fail(`create ${what}: ${kind} ID '${id}' already defined`);
        cluster.mappings[kind].set(id, { map: devices, settings: tidied(params.typed(settings)) });
      },
    ),
    route(
      `PUT ${path}/{id}`,
      {
        params: {
          ...settings,
          map: { ...map, required: kind === 'usb' },
          delete: upTo(4096, configIds),
          digest: upTo(64),
        },
        need,
      },
      ({ cluster }, params) => {
        const [id, devices] = [params.text('id'), devicesIn(kind, params)];
        failingAs(`update ${what}`, () => {
          checkDigest(cluster.mappings[kind], params.optional('digest'));
          const mapping = cluster.mappings[kind].get(id) ?? fail(`${kind} ID '${id}' does not exist`);
          if (devices.length === 0) fail("missing value for required option 'map'");
          Object.assign(mapping, {
            map: devices,
            settings: edited(mapping.settings, params.typed(settings), params.optional('delete'), settings),
          });
        });
      },
    ),
    route(
      `DELETE ${path}/{id}`,
      { need },
      ({ cluster }, params) => void cluster.mappings[kind].delete(params.text('id')),
    ),
  ];
}

export const mappingRoutes: Route[] = [
  ...routesFor('pci', { description, ...each('live-migration-capable mdev', flag) }),
  ...routesFor('usb', { description }),
  ...routesFor('dir', { description }),
];
