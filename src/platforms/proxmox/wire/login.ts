import { type Row, textOf } from '../../shared/rows.ts';
import { hasStatus } from './errors.ts';
import type { Credentials } from './settings.ts';

// A ticket lasts two hours.
const RENEW_AFTER_MS = 3_600_000;

export type Headers = Readonly<Record<string, string>>;

interface Session {
  readonly ticket: string;
  readonly headers: Headers;
  readonly renewAt: number;
}

function sessionOf(ticket: string, csrf: string, renewAt: number): Session {
  const headers = { cookie: `PVEAuthCookie=${encodeURIComponent(ticket)}`, csrfpreventiontoken: csrf };
  return { ticket, headers, renewAt };
}

/** The headers that identify us. Parallel requests share one login. */
export class Login {
  private session: Session | undefined;
  private underWay: Promise<Session> | undefined;

  constructor(
    private readonly credentials: Credentials,
    private readonly askForTicket: (params: Readonly<Record<string, string | undefined>>) => Promise<Row>,
  ) {
    // A ticket from outside is of unknown age, so it is renewed at once.
    if (credentials.kind === 'ticket') this.session = sessionOf(credentials.ticket, credentials.csrf, 0);
  }

  async headers(): Promise<Headers> {
    if (this.credentials.kind === 'token') return { authorization: `PVEAPIToken=${this.credentials.token}` };
    if (this.session && Date.now() < this.session.renewAt) return this.session.headers;
    this.underWay ??= this.logIn().then(
      (session) => {
        [this.session, this.underWay] = [session, undefined];
        return session;
      },
      (error) => {
        // A refusal stands: sending a wrong password once for every VM would lock the account.
        if (!hasStatus(error, 401)) this.underWay = undefined;
        throw error;
      },
    );
    return (await this.underWay).headers;
  }

  /** Notes that these headers were refused. Returns whether others can be had. */
  discard(refused: Headers): boolean {
    if (this.credentials.kind !== 'password') return false;
    if (this.session?.headers === refused) this.session = undefined;
    return true;
  }

  private async logIn(): Promise<Session> {
    const { credentials, session } = this;
    if (credentials.kind !== 'password') return this.redeem(session?.ticket);
    if (!session) return this.redeem(credentials.password, credentials.otp);
    // Renewing by the old ticket needs no second factor.
    return this.redeem(session.ticket).catch((error) => {
      if (!hasStatus(error, 401)) throw error;
      return this.redeem(credentials.password, credentials.otp);
    });
  }

  private async redeem(password: string | undefined, otp?: string): Promise<Session> {
    const username = this.credentials.user;
    let reply = await this.askForTicket({ username, password, otp });
    if (reply.NeedTFA && otp) {
      reply = await this.askForTicket({ username, password: `totp:${otp}`, 'tfa-challenge': textOf(reply.ticket) });
    }
    if (reply.NeedTFA) throw new Error(`${username} needs a second factor. Use an API token, or set PROXMOX_VE_OTP.`);
    return sessionOf(textOf(reply.ticket), textOf(reply.CSRFPreventionToken), Date.now() + RENEW_AFTER_MS);
  }
}
