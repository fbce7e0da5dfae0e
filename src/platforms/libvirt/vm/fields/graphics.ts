import { isStandIn } from '../../../../guests/secrets.ts';
import type { VmSettings } from '../../../../guests/vm/spec.ts';
import { canonicalIp } from '../../../../schema/addresses.ts';
import {
  append,
  child,
  children,
  element,
  removeChildren,
  setAttributes,
  setChild,
  type XmlElement,
} from '../../../shared/xml.ts';
import type { Definition } from '../domain/definition.ts';
import type { VmRule, VmTable } from './types.ts';

const VNC_PASSWORD_BYTES = 8;
const FIRST_VNC_PORT = 5900;

export function consoleOf({ devices }: Definition): XmlElement | undefined {
  return children(devices, 'graphics').find(
    ({ attributes }) => attributes.type === 'vnc' || attributes.type === 'spice',
  );
}

function writeListen(graphics: XmlElement, address: string): void {
  setAttributes(graphics, { listen: undefined, socket: undefined });
  setChild(graphics, 'listen', element('listen', { type: 'address', address: address || undefined }));
}

export function writePort(graphics: XmlElement, port: number): void {
  setAttributes(graphics, { port: port || undefined, tlsPort: undefined, autoport: port ? 'no' : 'yes' });
}

function needsSpice({ name, attributes: { type } }: XmlElement): boolean {
  return name === 'audio' ? type === 'spice' : type === 'spicevmc' || type === 'spiceport';
}

function writeType(domain: Definition, settings: VmSettings): void {
  const type = settings['libvirt.graphics.type'];
  const previous = consoleOf(domain);
  removeChildren(domain.devices, (device) => device === previous || (type !== 'spice' && needsSpice(device)));
  if (type === 'none') return;
  // An inherited or write-only password is not in `settings`, and dropping it would open the console.
  const password = settings['libvirt.graphics.password'];
  const graphics = element('graphics', {
    type,
    passwd: (!isStandIn(password) && password) || previous?.attributes.passwd,
  });
  writeListen(graphics, settings['libvirt.graphics.listen']);
  writePort(graphics, settings['libvirt.graphics.port']);
  append(domain.devices, graphics);
}

function consoleSetting<T extends string | number>(
  read: (attributes: Readonly<Record<string, string>>) => T,
  write: (graphics: XmlElement, value: T) => void,
): VmRule<T> {
  return {
    read: ({ domain }) => read(consoleOf(domain)?.attributes ?? {}),
    write(domain, value) {
      const graphics = consoleOf(domain);
      if (graphics) write(graphics, value);
    },
    same: (_wanted, _found, { desired }) => desired.vm['libvirt.graphics.type'] === 'none',
    impact: 'restart',
  };
}

export const graphicsFields = {
  'libvirt.graphics.type': {
    read: ({ domain }) =>
      (['vnc', 'spice'] as const).find((type) => type === consoleOf(domain)?.attributes.type) ?? 'none',
    write: (domain, _value, { desired }) => writeType(domain, desired.vm),
    impact: 'restart',
    isContested: true,
  },
  'libvirt.graphics.listen': {
    ...consoleSetting(({ listen = '' }) => canonicalIp(listen), writeListen),
    isStoredOnly: true,
  },
  'libvirt.graphics.port': {
    ...consoleSetting(({ autoport, port = '0' }) => (autoport === 'yes' ? 0 : Math.max(Number(port), 0)), writePort),
    check: (port, { desired }) =>
      port > 0 && port < FIRST_VNC_PORT && desired.vm['libvirt.graphics.type'] === 'vnc'
        ? `VNC ports begin at ${FIRST_VNC_PORT}. Write one from there up, or 0 to have one picked.`
        : undefined,
    isStoredOnly: true,
  },
  'libvirt.graphics.password': {
    ...consoleSetting(
      ({ passwd = '' }) => passwd,
      (graphics, password) => setAttributes(graphics, { passwd: password || undefined }),
    ),
    check: (password, { desired }) =>
      desired.vm['libvirt.graphics.type'] === 'vnc' &&
      !isStandIn(password) &&
      Buffer.byteLength(password) > VNC_PASSWORD_BYTES
        ? `A VNC password has at most ${VNC_PASSWORD_BYTES} bytes. Shorten it, or use type = "spice".`
        : undefined,
    // QEMU decides at its start whether the console asks for a password at all.
    impact: {
      when: 'from one password to another',
      live: ({ from, to, running, desired }) =>
        from !== '' && to !== '' && running.vm['libvirt.graphics.type'] === desired.vm['libvirt.graphics.type'],
    },
    isSetBy: (fragment) =>
      children(child(fragment, 'devices'), 'graphics').some(({ attributes }) => attributes.passwd !== undefined),
  },
} satisfies Partial<VmTable>;
