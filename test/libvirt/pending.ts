// libvirt keeps no list of pending changes. This makes one, from where the stored and the live definition disagree.
import { child, children, serializeXml, text, type XmlElement } from '../../src/platforms/shared/xml.ts';

function attribute(node: XmlElement | undefined, path: string) {
  const [elements = '', name] = path.split('@');
  const found = child(node, ...elements.split('/').filter(Boolean));
  return name ? found?.attributes[name] : found && serializeXml(found).replace(/>\s+</g, '><');
}

const DOMAIN = [
  '@type',
  'vcpu',
  'memory',
  'maxMemory',
  'description',
  'cpu/topology',
  'os/type',
  'clock@offset',
  'features/smm',
];
const DEVICES: Record<string, string[]> = {
  disk: [
    'target@dev',
    'target@rotation_rate',
    'source@file',
    'source@dev',
    'source@name',
    'driver@cache',
    'driver@io',
    'driver@discard',
    'serial',
    'wwn',
    'readonly',
  ],
  interface: ['mac', 'source@network', 'model', 'mtu', 'driver@queues', 'link', 'bandwidth', 'filterref'],
  serial: ['@type', 'target@port'],
  channel: ['target@name'],
  tpm: ['@model'],
  graphics: ['@type', '@passwd', '@autoport'],
  hostdev: ['@type'],
  watchdog: ['@model'],
  rng: ['@model'],
};

function facts(domain: XmlElement) {
  const devices = children(child(domain, 'devices')).flatMap((device) => {
    const limits = children(child(device, 'iotune')).filter(({ name }) => /_sec(_max)?$/.test(name));
    const values = DEVICES[device.name]?.map((path) => attribute(device, path) ?? '');
    return values ? `${device.name} ${[...values, ...limits.map((limit) => limit.name + text(limit))].join(' ')}` : [];
  });
  const isEfi = attribute(domain, 'os@firmware') === 'efi' || attribute(domain, 'os/loader@type') === 'pflash';
  return [...DOMAIN.map((path) => `${path} ${attribute(domain, path)}`), `efi ${isEfi}`, ...devices];
}

export function pendingBetween(stored: XmlElement, live: XmlElement) {
  const [next, now] = [facts(stored), facts(live)];
  return [
    ...next.filter((fact) => !now.includes(fact)).map((fact) => `stored: ${fact}`),
    ...now.filter((fact) => !next.includes(fact)).map((fact) => `live: ${fact}`),
  ];
}
