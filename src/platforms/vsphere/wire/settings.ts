import { Refusal } from '../../../schema/problem.ts';
import type { ConnectionSettings } from '../../../schema/provider-fields.ts';
import type { Trust } from '../../shared/https.ts';

export interface Settings {
  readonly origin: URL;
  readonly user: string;
  readonly password: string;
  readonly trust: Trust;
  /** Empty: the only one. */
  readonly datacenter: string;
  readonly storage: string;
}

type Environment = Readonly<Record<string, string | undefined>>;

export function resolveSettings(given: ConnectionSettings<'vsphere'>, env: Environment): Settings {
  const required = {
    server: given.server || env.VSPHERE_SERVER || '',
    user: given.user || env.VSPHERE_USER || '',
    password: given.password || env.VSPHERE_PASSWORD || '',
  };
  const missing = Object.entries(required).filter(([, value]) => value === '');
  if (missing.length > 0) {
    throw new Refusal(
      ...missing.map(([key]) => ({ path: [key], message: `Set this, or export VSPHERE_${key.toUpperCase()}.` })),
    );
  }
  return {
    origin: originOf(required.server),
    user: required.user,
    password: required.password,
    trust: {
      fingerprint: given.fingerprint,
      caCertificate: given.ca_certificate,
      insecure: given.insecure ?? /^(1|t|true)$/i.test(env.VSPHERE_ALLOW_UNVERIFIED_SSL ?? ''),
    },
    datacenter: given.datacenter || env.VSPHERE_DATACENTER || '',
    storage: given.storage ?? '',
  };
}

function originOf(server: string): URL {
  const address = server.includes('://') ? server.trim() : `https://${server.trim()}`;
  const url = URL.canParse(address) ? new URL(address) : undefined;
  if (url?.protocol === 'https:' && !url.username && !url.password && /^\/(sdk\/?)?$/.test(url.pathname)) {
    return new URL(url.origin);
  }
  // The value is not quoted: it may hold a password.
  const message =
    'Give a host name, such as "vcenter.example.com", with ":port" if that is not 443. Only HTTPS is spoken.';
  throw new Refusal({ path: ['server'], message });
}
