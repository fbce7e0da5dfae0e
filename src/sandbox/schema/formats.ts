import { isIP, isIPv4, isIPv6 } from 'node:net';
import { formatted, integer, listOf, oneOf, type Spec, upTo } from './spec.ts';

export function named(pattern: RegExp, complaint: (value: string) => string): Spec {
  return formatted((value) => (pattern.test(value) ? undefined : complaint(value)));
}

function lookingLike(what: string, test: (value: string) => boolean): Spec {
  return formatted((value) => (test(value) ? undefined : `value does not look like a valid ${what}`));
}

function isCidr(value: string, isAddress: (address: string) => boolean, bits: number): boolean {
  const [, address = '', prefix] = /^(.+)\/(\d+)$/.exec(value) ?? [];
  return isAddress(address) && Number(prefix) > 7 && Number(prefix) <= bits;
}

const LABEL = '[a-zA-Z0-9]([a-zA-Z0-9-]*[a-zA-Z0-9])?';
const DNS_NAME = new RegExp(`^(${LABEL}\\.)*${LABEL}$`);
const NODE_NAME = new RegExp(`^${LABEL}$`);
export const VOLUME_ID = /^([a-z][a-z0-9._-]*[a-z0-9]):(.+)$/i;

export const vmId: Spec = {
  ...lookingLike('VM ID', (value) => /^[1-9]\d{2,8}$/.test(value)),
  ...integer(100, 999_999_999),
};
export const nodeName = lookingLike('node name', (value) => NODE_NAME.test(value));
export const dnsName = lookingLike('DNS name', (value) => DNS_NAME.test(value));
export const address = lookingLike('address', (value) => isIP(value) > 0 || DNS_NAME.test(value));
export const ipv4 = lookingLike('IPv4 address', isIPv4);
export const ipv6 = lookingLike('IPv6 address', isIPv6);
export const ipv4Config = lookingLike(
  'ipv4 network configuration',
  (value) => /^(dhcp|manual)$/.test(value) || isCidr(value, isIPv4, 32),
);
export const ipv6Config = lookingLike(
  'ipv6 network configuration',
  (value) => /^(auto|dhcp|manual)$/.test(value) || isCidr(value, isIPv6, 128),
);
export const macAddress = lookingLike('unicast MAC address', (value) =>
  /^[0-9a-f][02468ace](:[0-9a-f]{2}){5}$/i.test(value),
);
export const userId = upTo(
  64,
  lookingLike('user name', (value) => /^[^\s:/]+@[a-z][\w.-]+$/i.test(value)),
);
export const absolutePath = lookingLike('absolute path', (value) => /^\/[\w./-]*$/.test(value));
export const configId = named(/^[a-z][\w-]+$/i, (value) => `invalid configuration ID '${value}'`);
export const configIds = listOf(configId);
export const snapshotName = upTo(40, configId);
export const digest = upTo(40);
export const storageId = named(
  /^[a-z][a-z0-9._-]*[a-z0-9]$/i,
  (value) =>
    `storage ID '${value}' ${value.length < 2 ? 'cannot be shorter than 2 characters' : 'contains illegal characters'}`,
);
export const poolId = named(
  /^[\w.-]+(\/[\w.-]+){0,2}$/,
  (value) =>
    `pool name '${value}' ${/^[\w./-]+$/.test(value) ? 'nested too deeply (max levels = 3)' : 'contains illegal characters'}`,
);
export const bridgeId = named(/^[\w.-]+$/, (value) => `invalid bridge ID '${value}'`);
export const tag = named(/^\w[\w+.-]*$/, () => 'invalid characters in tag');
export const urlEncoded = named(/^[\w%.!~*'()-]*$/, (value) => `invalid urlencoded string: ${value}`);
export const diskSize = named(/^\d+(\.\d+)?([KMGT](iB)?)?$/, () => 'value does not look like a valid disk size');
export const cpuSet = named(/^\d+(-\d+)?(,\d+(-\d+)?)*$/, (value) => `invalid cpu set '${value}'`);
export const contentType = named(
  /^(images|rootdir|vztmpl|iso|backup|snippets|import|none)$/,
  (value) => `invalid content type '${value}'`,
);
export const volumeId = named(VOLUME_ID, (value) => `unable to parse volume ID '${value}'`);
export const volumeOrPath = formatted((value) => (value.startsWith('/') ? undefined : volumeId.format?.(value)));
export const driveFile = formatted((value) =>
  /^(none|cdrom)$/.test(value) ? undefined : volumeOrPath.format?.(value),
);
export const imageFormat = oneOf('raw qcow2 vmdk');
export const startupOrder = named(
  /^(\s*|(order=)?\d+|(up|down)=\d+)(,(\s*|(order=)?\d+|(up|down)=\d+))*$/,
  () => 'unable to parse startup options',
);
