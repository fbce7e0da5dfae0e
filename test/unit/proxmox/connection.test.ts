import { afterEach, describe, expect, test, vi } from 'vitest';
import { SharedRead } from '../../../src/platforms/proxmox/cluster/shared-read.ts';
import { ApiError } from '../../../src/platforms/proxmox/wire/errors.ts';
import { Login } from '../../../src/platforms/proxmox/wire/login.ts';
import { resolveConnection } from '../../../src/platforms/proxmox/wire/settings.ts';
import { platformsInEnvironment } from '../../../src/platforms/registry.ts';
import { unlessAborted } from '../../../src/platforms/shared/waiting.ts';

const TOKEN = 'steady@pve!ci=s3cret';

afterEach(() => vi.useRealTimers());

describe('settings', () => {
  test.each([
    ['pve.example.com', 'https://pve.example.com:8006/api2/json'],
    ['pve.example.com:443', 'https://pve.example.com/api2/json'],
    ['https://pve.example.com/', 'https://pve.example.com/api2/json'],
    [' https://[2001:db8::1]:8006/api2/json/\n', 'https://[2001:db8::1]:8006/api2/json'],
    ['https://example.com/pve', 'https://example.com/pve/api2/json'],
  ])('%j is the endpoint %s', (endpoint, url) => {
    expect(resolveConnection({ endpoint, api_token: TOKEN }, {}).url.href).toBe(url);
  });

  test.each([
    ['endpoint', { endpoint: undefined }],
    ['endpoint', { endpoint: 'http://pve:8006' }],
    ['endpoint', { endpoint: 'https://root:s3cret@pve' }],
    ['api_token', { api_token: 's3cret' }],
    ['api_token', { api_token: undefined }],
    ['username', { api_token: undefined, username: 'root', password: 's3cret' }],
    ['password', { api_token: undefined, username: 'root@pam' }],
    ['fingerprint', { fingerprint: 'AB' }],
    ['ca_certificate', { ca_certificate: 'nonsense' }],
  ])('a bad %s is named once, without the secret', (name, settings) => {
    const resolve = () => resolveConnection({ endpoint: 'pve', api_token: TOKEN, ...settings }, {});
    expect(resolve).toThrow(new RegExp(`^${name}: (?!.*s3cret|(Give |Set )?${name})`));
  });

  test.each(['PROXMOX_VE_ENDPOINT', 'PM_VE_ENDPOINT', 'PM_API_URL'])(
    '%s chooses the platform and the endpoint',
    (name) => {
      const env = { [name]: 'pve.example.com' };
      expect(platformsInEnvironment(env)).toEqual(['proxmox']);
      expect(resolveConnection({ api_token: TOKEN }, env).url.host).toBe('pve.example.com:8006');
    },
  );

  test('the block wins over the environment', () => {
    const env = {
      PM_API_URL: 'other',
      PROXMOX_VE_API_TOKEN: TOKEN,
      PM_PASS: 'x',
      PM_TLS_INSECURE: 'true',
      PM_HTTP_HEADERS: 'A,1,B,2',
    };
    expect(resolveConnection({ endpoint: 'pve', username: 'me@pam', insecure: false }, env)).toMatchObject({
      url: { hostname: 'pve' },
      trust: { insecure: false },
      credentials: { kind: 'password', user: 'me@pam', password: 'x' },
      headers: { a: '1', b: '2' },
    });
  });
});

describe('login', () => {
  const credentials = { kind: 'password', user: 'me@pam', password: 'pw', otp: undefined };

  test('renews by the old ticket within its lifetime, and by the password once that is refused', async () => {
    vi.useFakeTimers();
    const sent = [];
    const login = new Login(credentials, async ({ password }) => {
      sent.push(password);
      if (password === 'ticket2') throw new ApiError(401, 'authentication failure', 'login');
      return { ticket: `ticket${sent.length}`, CSRFPreventionToken: 'csrf' };
    });
    await Promise.all([login.headers(), login.headers()]);
    for (const minutes of [59, 2, 180]) {
      vi.advanceTimersByTime(minutes * 60_000);
      await login.headers();
    }
    expect(sent).toEqual(['pw', 'ticket1', 'ticket2', 'pw']);
    expect(await login.headers()).toEqual({ cookie: 'PVEAuthCookie=ticket4', csrfpreventiontoken: 'csrf' });
  });

  test('answers a second-factor challenge, or says what is missing', async () => {
    const server = async (params) =>
      params['tfa-challenge'] === 'half' && params.password === 'totp:123456'
        ? { ticket: 'whole' }
        : { ticket: 'half', NeedTFA: 1 };
    expect((await new Login({ ...credentials, otp: '123456' }, server).headers()).cookie).toBe('PVEAuthCookie=whole');
    await expect(new Login(credentials, server).headers()).rejects.toThrow('second factor');
  });
});

describe('a shared listing', () => {
  const { signal } = new AbortController();
  function listing() {
    const api = { writes: 0, lifetime: signal };
    let reads = 0;
    return { api, shared: new SharedRead(api, async () => ++reads) };
  }

  test('is read once for callers that ask together, and anew for each later fresh one', async () => {
    const { shared } = listing();
    expect(await Promise.all([shared.fresh(signal), shared.fresh(signal), shared.recent(signal)])).toEqual([1, 1, 1]);
    expect([await shared.recent(signal), await shared.fresh(signal)]).toEqual([1, 2]);
  });

  test('is not reused after a write, or once it is old', async () => {
    vi.useFakeTimers({ toFake: ['performance'] });
    const { api, shared } = listing();
    await shared.recent(signal);
    api.writes++;
    expect([await shared.lately(signal), await shared.recent(signal)]).toEqual([1, 2]);
    vi.advanceTimersByTime(6000);
    expect(await shared.lately(signal)).toBe(3);
  });
});

test('many requests of one operation raise no warning of a leak', async () => {
  const emitWarning = vi.spyOn(process, 'emitWarning');
  const { signal } = new AbortController();
  await Promise.all(Array.from({ length: 50 }, () => unlessAborted(Promise.resolve(), signal)));
  expect(emitWarning).not.toHaveBeenCalled();
  emitWarning.mockRestore();
});
