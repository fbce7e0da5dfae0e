// A vim25 SOAP session: calls, faults, and logging in again when the server has forgotten us.

import type { HttpsClient, HttpsReply, HttpsRequest } from '../../shared/https.ts';
import { HttpsError } from '../../shared/https-error.ts';
import { retry, unlessAborted } from '../../shared/waiting.ts';
import { children, element, localName, parseXml, serializeXml, type XmlElement, XmlError } from '../../shared/xml.ts';
import { type Data, dataAt, decode, encode, listAt, Ref, refAt, textAt, type Value } from './data.ts';
import { Fault, isFault } from './fault.ts';
import type { Settings } from './settings.ts';
import { SharedWork } from './shared-work.ts';

/** Enough to ask a server for its own version. */
const OLDEST_API = '6.5';
/** The newest whose element order we know. A later server answers in the version asked for. */
const NEWEST_API = '8.0.3.0';
const POLICY_API = '2.0';
export const ATTEMPTS = 4;
const CALL_TIMEOUT_MS = 120_000;

const PATHS = { vim25: '/sdk', pbm: '/pbm' };

type Service = keyof typeof PATHS;

export interface Login {
  /** The server's `ServiceContent`. */
  readonly content: Data;
  readonly version: string;
  readonly cookie: string;
}

export interface CallOptions {
  readonly signal?: AbortSignal | undefined;
  /** The call changes nothing, so it can be sent again when its reply is lost. */
  readonly repeatable?: boolean;
}

export type Call = (method: string, target: Ref, parameters?: Data, options?: CallOptions) => Promise<Value>;

const BY_NUMBERS = new Intl.Collator('en', { numeric: true });

export function versionAtLeast(version: string, least: string): boolean {
  return BY_NUMBERS.compare(version, least) >= 0;
}

/** Sends a request, and again after a failure that cannot have changed anything. */
export function exchange(https: HttpsClient, request: HttpsRequest, repeatable: boolean): Promise<HttpsReply> {
  const send = async (attempt: number): Promise<HttpsReply> => {
    const reply = await https.request(request);
    if (!repeatable || reply.status < 502 || attempt === ATTEMPTS) return reply;
    throw new HttpsError(`The server answered with HTTP ${reply.status}.`, 'broken', true);
  };
  const isPassing = (error: unknown): boolean =>
    error instanceof HttpsError &&
    ['connect', 'broken', 'timeout'].includes(error.failure) &&
    (repeatable || !error.maybeDelivered);
  return retry(send, {
    when: (error, attempt) => attempt < ATTEMPTS && isPassing(error),
    signal: request.signal,
    firstMs: 150,
  });
}

export class Session {
  readonly #login = new SharedWork(() => this.#logIn());
  #rejected: Fault | undefined;

  constructor(
    private readonly https: HttpsClient,
    private readonly settings: Settings,
    private readonly log: (message: string) => void,
  ) {}

  login(signal?: AbortSignal): Promise<Login> {
    return unlessAborted(this.#login.get(), signal);
  }

  async isVcenter(signal?: AbortSignal): Promise<boolean> {
    return textAt((await this.login(signal)).content, 'about', 'apiType') === 'VirtualCenter';
  }

  /** One of the server's singletons, such as `propertyCollector`. */
  async manager(name: string, signal?: AbortSignal): Promise<Ref> {
    return managerIn((await this.login(signal)).content, name);
  }

  call(method: string, target: Ref, parameters: Data = {}, options: CallOptions = {}): Promise<Value> {
    return this.within((call) => call(method, target, parameters, options), options.signal);
  }

  /** Reads from the storage policy service, which knows the session by a header. */
  callPolicies(method: string, target: Ref, parameters: Data = {}): Promise<Value> {
    return this.within(async (_call, { cookie }) => {
      const to = { service: 'pbm', version: POLICY_API, cookie } as const;
      return (await this.#send(to, method, target, parameters, { repeatable: true })).value;
    });
  }

  /**
   * Runs calls that belong to one session, as a view or a continuation token does. If the session has expired,
   * `work` runs again in a new one.
   */
  within<T>(work: (call: Call, login: Login) => Promise<T>, signal?: AbortSignal): Promise<T> {
    let pending: Promise<Login>;
    const inSession = async (): Promise<T> => {
      pending = this.#login.get();
      const login = await unlessAborted(pending, signal);
      const call: Call = async (method, target, parameters, options) =>
        (await this.#send(login, method, target, parameters, options)).value;
      return work(call, login);
    };
    const when = (error: unknown, attempt: number): boolean => {
      if (!isFault(error, 'NotAuthenticated') || attempt === ATTEMPTS) return false;
      this.log('The vSphere session has expired; logging in again.');
      this.#login.forget(pending);
      return true;
    };
    return retry(inSession, { when, signal, firstMs: 0 });
  }

  /** vCenter limits its sessions, and keeps an abandoned one for half an hour. */
  async logOut(signal: AbortSignal): Promise<void> {
    const pending = this.#login.started;
    if (!pending) return;
    this.#login.forget(pending);
    const login = await unlessAborted(pending, signal);
    await this.#send(login, 'Logout', managerIn(login.content, 'sessionManager'), {}, { signal });
  }

  async #logIn(): Promise<Login> {
    // Each further try with a wrong password would bring the account nearer to being locked.
    if (this.#rejected) throw this.#rejected;
    const options = { repeatable: true };
    const service = new Ref('ServiceInstance', 'ServiceInstance');
    const greeting = await this.#send({ version: OLDEST_API }, 'RetrieveServiceContent', service, {}, options);
    const content = dataAt(greeting.value) ?? {};
    const offered = textAt(content, 'about', 'apiVersion') ?? OLDEST_API;
    const version = versionAtLeast(offered, NEWEST_API) ? NEWEST_API : offered;
    const credentials = { userName: this.settings.user, password: this.settings.password };
    try {
      const { reply } = await this.#send(
        { version },
        'Login',
        managerIn(content, 'sessionManager'),
        credentials,
        options,
      );
      const cookie = (reply.headers.get('set-cookie') ?? []).map((each) => each.split(';')[0]).join('; ');
      return { content, version, cookie };
    } catch (error) {
      if (isFault(error, 'InvalidLogin')) this.#rejected = error;
      throw error;
    }
  }

  async #send(
    { service = 'vim25', version, cookie }: { service?: Service; version: string; cookie?: string },
    method: string,
    target: Ref,
    parameters: Data = {},
    { signal, repeatable = false }: CallOptions = {},
  ): Promise<{ value: Value; reply: HttpsReply }> {
    this.log(`vSphere ${method} ${target.id}`);
    const headers = {
      'content-type': 'text/xml; charset=utf-8',
      soapaction: `urn:${service}/${version}`,
      'user-agent': 'terraform-provider-steady',
      ...(cookie ? { cookie } : {}),
    };
    const body = envelope(service, method, { _this: target, ...parameters }, cookie);
    const request = { method: 'POST', path: PATHS[service], headers, body, signal, timeoutMs: CALL_TIMEOUT_MS };
    const reply = await exchange(this.https, request, repeatable);
    return { value: resultOf(method, reply, this.settings.origin.host), reply };
  }
}

function managerIn(content: Data, name: string): Ref {
  const manager = refAt(content, name);
  if (!manager) throw new Error(`This vSphere server has no ${name}.`);
  return manager;
}

function envelope(service: Service, method: string, parameters: Data, cookie = ''): string {
  const namespaces = {
    'xmlns:soapenv': 'http://schemas.xmlsoap.org/soap/envelope/',
    'xmlns:xsd': 'http://www.w3.org/2001/XMLSchema',
    'xmlns:xsi': 'http://www.w3.org/2001/XMLSchema-instance',
  };
  const fields = Object.entries(parameters).map(([name, value]) => encode(name, value));
  const body = element('soapenv:Body', {}, element(method, { xmlns: `urn:${service}` }, fields));
  const session = service === 'pbm' ? /vmware_soap_session="?([^";]*)/.exec(cookie)?.[1] : undefined;
  const header = session && element('soapenv:Header', {}, element('vcSessionCookie', {}, session));
  return `<?xml version="1.0" encoding="UTF-8"?>${serializeXml(element('soapenv:Envelope', namespaces, header, body))}`;
}

function named(parent: XmlElement | undefined, name: string): XmlElement | undefined {
  return children(parent).find((each) => localName(each.name) === name);
}

export function resultOf(method: string, reply: Pick<HttpsReply, 'status' | 'body'>, server: string): Value {
  let body: XmlElement | undefined;
  try {
    body = named(parseXml(reply.body.toString()), 'Body');
  } catch (error) {
    if (!(error instanceof XmlError)) throw error;
  }
  const fault = named(body, 'Fault');
  if (fault) {
    const [detail] = children(named(fault, 'detail'));
    const typed = detail && { $type: localName(detail.name).replace(/Fault$/, ''), ...dataAt(decode(detail)) };
    throw new Fault(method, typed, textAt(decode(fault), 'faultstring'));
  }
  const response = named(body, `${method}Response`);
  if (!response) {
    throw new Error(
      `${server} answered ${method} with HTTP ${reply.status} and no vSphere reply. Is it vCenter or ESXi, and up?`,
    );
  }
  const values = listAt(decode(response), 'returnval');
  return values.length > 1 ? values : values[0];
}
