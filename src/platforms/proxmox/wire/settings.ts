// The provider block, completed from the variables that bpg's and Telmate's providers read.

import { Refusal } from '../../../schema/problem.ts';
import type { ConnectionSettings } from '../../../schema/provider-fields.ts';
import type { Environment } from '../../driver.ts';
import { checkTrust, type Trust } from '../../shared/trust.ts';

export type Credentials =
  | { readonly kind: 'token'; readonly user: string; readonly token: string }
  | { readonly kind: 'password'; readonly user: string; readonly password: string; readonly otp: string | undefined }
  | { readonly kind: 'ticket'; readonly user: string; readonly ticket: string; readonly csrf: string };

export interface Connection {
  /** Its path ends in `/api2/json`. */
  readonly url: URL;
  readonly trust: Trust;
  readonly credentials: Credentials;
  readonly headers: Readonly<Record<string, string>>;
}

type Settings = ConnectionSettings<'proxmox'>;
type Variables = (bpgName: string, telmateName?: string) => string | undefined;

export function resolveConnection(settings: Settings, env: Environment['env']): Connection {
  const variable: Variables = (name, telmateName = '') =>
    env[`PROXMOX_VE_${name}`] || env[`PM_VE_${name}`] || env[telmateName] || undefined;
  return {
    url: parseEndpoint(settings.endpoint || variable('ENDPOINT', 'PM_API_URL')),
    trust: resolveTrust(settings, variable),
    credentials: resolveCredentials(settings, variable, env),
    headers: parseHeaders(env.PM_HTTP_HEADERS ?? ''),
  };
}

function refuse(setting: string, message: string): never {
  throw new Refusal({ path: [setting], message });
}

function parseEndpoint(written: string | undefined): URL {
  const example = '"https://pve.example.com:8006"';
  const text = written?.trim() || refuse('endpoint', `Give one such as ${example}, or set PROXMOX_VE_ENDPOINT.`);
  const hasScheme = text.includes('://');
  const spelt = hasScheme ? text : `https://${text}`;
  const url = URL.canParse(spelt) ? new URL(spelt) : undefined;
  if (url?.protocol !== 'https:' || url.username) refuse('endpoint', `This must be an address such as ${example}.`);
  if (!hasScheme && !/:\d+(\/|$)/.test(text)) url.port = '8006';
  url.pathname = `${url.pathname.replace(/(\/api2\/json)?\/*$/, '')}/api2/json`;
  return url;
}

function resolveTrust(settings: Settings, variable: Variables): Trust {
  const { fingerprint, ca_certificate: caCertificate } = settings;
  const insecure = settings.insecure ?? /^(1|t|true)$/i.test(variable('INSECURE', 'PM_TLS_INSECURE') ?? '');
  return checkTrust({ fingerprint, caCertificate, insecure });
}

/** A way of logging in that the block names wins over any that the environment offers. */
function resolveCredentials(settings: Settings, variable: Variables, env: Environment['env']): Credentials {
  if (settings.api_token) return parseToken(settings.api_token);
  if (!settings.username && !settings.password) {
    const halves = env.PM_API_TOKEN_ID && env.PM_API_TOKEN_SECRET && [env.PM_API_TOKEN_ID, env.PM_API_TOKEN_SECRET];
    const token = variable('API_TOKEN') ?? (halves ? halves.map((half) => half.trim()).join('=') : undefined);
    if (token) return parseToken(token);
    const [ticket, csrf] = [variable('AUTH_TICKET')?.trim(), variable('CSRF_PREVENTION_TOKEN')?.trim()];
    if (ticket && csrf) return { kind: 'ticket', user: ticket.split(':')[1] ?? '', ticket, csrf };
  }
  const user = (settings.username || variable('USERNAME', 'PM_USER'))?.trim();
  const password = settings.password || variable('PASSWORD', 'PM_PASS');
  if (!user && !password) refuse('api_token', 'Give a token, or username and password, or set PROXMOX_VE_API_TOKEN.');
  if (!user || !/^\S+@[\w.-]+$/.test(user)) refuse('username', 'Give the user with a realm, such as "steady@pve".');
  if (!password) refuse('password', `Give the password of ${user}, or set PROXMOX_VE_PASSWORD.`);
  return { kind: 'password', user, password, otp: variable('OTP', 'PM_OTP') };
}

function parseToken(written: string): Credentials {
  const token = written.trim().replace(/^PVEAPIToken=/, '');
  const user = /^([!-~]+@[\w.-]+![\w.-]+)=[!-~]+$/.exec(token)?.[1];
  return user ? { kind: 'token', user, token } : refuse('api_token', 'Write the token as user@realm!name=secret.');
}

/** `Name,value,Name,value`, for a gateway in front of the API. */
function parseHeaders(list: string): Record<string, string> {
  const pairs = [...list.matchAll(/([^,]+),([^,]*)/g)];
  return Object.fromEntries(pairs.map(([, name = '', value = '']) => [name.trim().toLowerCase(), value.trim()]));
}
