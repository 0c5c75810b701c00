import type { Runtime } from '../../core/clock.ts';
import { CAUSES, DRAIN_CAUSE } from '../../core/names.ts';
import { HOUR, leaseMsFor, PASS_MS } from '../../core/timing.ts';
import type { Cordon } from '../../fence/record.ts';
import { withCordon, withoutCordon } from '../../fence/transitions.ts';
import type { Candidate } from '../assess.ts';
import { ANYWHERE, reachesFor } from '../decide.ts';
import type { Candidates } from '../find/candidates.ts';
import type { Finder } from '../find/finder.ts';
import { isReplacement, type Quota, type Request } from '../request.ts';
import type { PolicySettings } from '../settings.ts';
import { Forecast, type Wait } from './forecast.ts';
import { outdatedAges, SAME_LAUNCH_MS } from './likely-outdated.ts';
import { cordonsAhead, firstLate, isOfLiveRefresh, lastProgressAt, pacedLimit } from './pacing.ts';
import { planCordons } from './plan.ts';

export interface Shortfall {
  /** What is still wanted. */
  readonly quotas: readonly Quota[];
  /** What the budget leaves. */
  readonly most: number;
  /** This call gives Auto Scaling something to terminate. */
  readonly answered: boolean;
}

/** Of a refresh's cordons, these few are rewritten whenever it progresses. The latest time on any of them counts. */
const CORDONS_WITH_PROGRESS = 8;

/** The busy instances' side of one call: which of them drain, and whether a refresh will have the time for it. */
export class Draining {
  readonly #request: Request;
  readonly #settings: PolicySettings;
  readonly #survey: Candidates;
  readonly #runtime: Runtime;
  readonly #now: number;
  readonly #progressAt: number;
  readonly #outdatedBy: number;

  /** Made once the cordoned instances have been read. */
  constructor(request: Request, settings: PolicySettings, survey: Candidates, runtime: Runtime) {
    this.#request = request;
    this.#settings = settings;
    this.#survey = survey;
    this.#runtime = runtime;
    this.#now = runtime.clock.now();
    this.#progressAt = lastProgressAt(survey.candidates(), this.#now);
    this.#outdatedBy = survey
      .candidates()
      .reduce(
        (latest, { record, suggested }) =>
          Math.max(latest, suggested ? record.launchedAt : 0, record.cordon?.outdatedBy ?? 0),
        0,
      );
  }

  get #refreshing(): boolean {
    return this.#request.cause === 'INSTANCE_REFRESH';
  }

  /** The reconciler comes by once a minute and may miss a turn, so its cordons last longer. */
  get #terms(): Pick<Cordon, 'cause' | 'leaseMs'> {
    const { cause, liftsProtection } = this.#request;
    return liftsProtection ? { cause: 'PROTECTION', leaseMs: 6 * PASS_MS } : { cause, leaseMs: leaseMsFor(cause) };
  }

  /** A refresh offers only its fullest zones, but the last instances of every zone must drain in good time. */
  async readPeers(finder: Finder): Promise<void> {
    if (!this.#refreshing || !this.#settings.cordons || this.#settings.strictZones) return;
    if (cordonsAhead(new Forecast(this.#survey.records, this.#now).longestJobMs) === 0) return;
    const launchedBy = this.#outdatedBy + SAME_LAUNCH_MS;
    await this.#survey.read(await finder.peers(launchedBy));
    this.#survey.outdate(outdatedAges(this.#request, this.#survey.records, launchedBy, this.#now));
  }

  /** How many idle instances may go now without leaving a refresh to wait for over an hour. */
  releasable(): number {
    if (!this.#refreshing || !this.#settings.cordons) return Number.POSITIVE_INFINITY;
    const forecast = new Forecast(this.#survey.records, this.#now);
    const waitsMs = this.#survey.candidates().map(({ record }) => forecast.waitOf(record).cautiousMs);
    // An answer that came too late is given again.
    const claimed = this.#survey.candidates().filter(({ record }) => record.claim).length;
    return Math.max(
      claimed,
      pacedLimit(
        waitsMs.sort((a, b) => a - b),
        this.#now - this.#progressAt,
      ),
    );
  }

  /** Makes, renews and withdraws cordons. */
  async settle(shortfall: Shortfall): Promise<void> {
    const forecast = new Forecast(this.#survey.records, this.#now);
    const candidates = this.#survey.candidates().filter(({ record }) => !record.claim);
    const idleWanted = shortfall.quotas.some(({ wanted }) => wanted > 0) || isReplacement(this.#request);
    const waits = new Map(idleWanted ? candidates.map((one) => [one, forecast.waitOf(one.record)]) : []);
    const waitOf = (candidate: Candidate): Wait => waits.get(candidate) ?? { expectedMs: 0, cautiousMs: 0 };
    const freeInMs = (candidate: Candidate): number => waitOf(candidate).expectedMs;
    const planned = this.#settings.cordons ? this.#plan(candidates, shortfall, forecast, waitOf) : [];
    const progressAt = shortfall.answered ? this.#now : this.#progressAt;

    const ids = new Set(planned.map(({ id }) => id));
    const timekeepers = planned.filter(({ record }) => this.#mayReplace(record.cordon)).slice(0, CORDONS_WITH_PROGRESS);
    await Promise.all([
      ...planned.map((one) => this.#cordon(one.id, progressAt, timekeepers.includes(one))),
      ...this.#survey.cordoned.filter((id) => !ids.has(id)).map((id) => this.#settleUnplanned(id)),
    ]);
    if (this.#refreshing) this.#warn(candidates, ids, freeInMs, this.#now - progressAt, forecast);
  }

  /** For a paused group: puts the instances that this caller has cordoned back to work. */
  async withdraw(): Promise<void> {
    await Promise.all(
      this.#survey.cordoned.map((id) =>
        this.#survey.write(id, (_, record) =>
          record.cordon && this.#isOwn(record.cordon) ? withoutCordon(record, record.cordon.id) : undefined,
        ),
      ),
    );
  }

  #isOwn({ cause }: Cordon): boolean {
    return [...CAUSES, this.#terms.cause].includes(cause);
  }

  /** A drain outlasts whatever is put in its cordon's place, and a refresh needs cordons to keep its time on. */
  #mayReplace(cordon: Cordon | undefined): boolean {
    return !cordon || this.#isOwn(cordon) || cordon.cause === DRAIN_CAUSE;
  }

  #plan(
    candidates: readonly Candidate[],
    { quotas, most }: Shortfall,
    forecast: Forecast,
    waitOf: (candidate: Candidate) => Wait,
  ): Candidate[] {
    const plan = { candidates, quotas, reaches: reachesFor(this.#settings, this.#request), most, waitOf };
    const asked = planCordons(plan);
    const budget = this.#settings.budgets[this.#request.cause];
    const ahead = isReplacement(this.#request) ? cordonsAhead(forecast.longestJobMs, budget) : 0;
    if (asked.length >= ahead) return asked;
    // Every outdated instance has to go some time, so those ahead are counted by the head, wherever they are.
    const anyone = planCordons({
      ...plan,
      candidates: candidates.filter((candidate) => !asked.includes(candidate)),
      quotas: [{ zone: '', market: 'on-demand', wanted: Number.POSITIVE_INFINITY }],
      reaches: ANYWHERE,
      most: Math.min(most, ahead) - asked.length,
    });
    return [...asked, ...anyone];
  }

  async #cordon(id: string, progressAt: number, keepsTime: boolean): Promise<void> {
    const isCurrent = (cordon?: Cordon): boolean =>
      cordon !== undefined &&
      !this.#isDue(cordon) &&
      (!this.#refreshing || !keepsTime || cordon.progressAt === progressAt);
    await this.#survey.write(id, ({ may }, record) => {
      if (!may || !this.#mayReplace(record.cordon) || isCurrent(record.cordon)) return undefined;
      const lease = { id: this.#runtime.random.id(), ...this.#terms, renewedAt: this.#now };
      return withCordon(record, { ...lease, ...(this.#refreshing && { progressAt, outdatedBy: this.#outdatedBy }) });
    });
    const { record, reason } = this.#survey.seen.get(id) ?? {};
    if (record?.cordon && (reason === 'busy' || reason === 'not-needed')) this.#survey.explain(id, 'cordoned');
  }

  async #settleUnplanned(id: string): Promise<void> {
    await this.#survey.write(id, (_, record) => {
      const { cordon } = record;
      if (cordon?.cause === this.#terms.cause) return withoutCordon(record, cordon.id);
      if (!cordon || !this.#isOwn(cordon)) return undefined;
      // A scale-in can silence a refresh for longer than a lease, and an instance that refills has drained for nothing.
      if (this.#request.cause !== 'SCALE_IN' || !isOfLiveRefresh(cordon, this.#now) || !this.#isDue(cordon))
        return undefined;
      return withCordon(record, { ...cordon, id: this.#runtime.random.id(), renewedAt: this.#now });
    });
  }

  #isDue({ renewedAt, leaseMs }: Cordon): boolean {
    return this.#now - renewedAt >= leaseMs / 2;
  }

  #warn(
    candidates: readonly Candidate[],
    cordoned: ReadonlySet<string>,
    freeInMs: (candidate: Candidate) => number,
    sinceProgressMs: number,
    { longestJobMs }: Forecast,
  ): void {
    const ordered = candidates.toSorted((a, b) => freeInMs(a) - freeInMs(b));
    // With too few cordons to cover a job's length, the instance after them refills and starts its drain too late.
    const starved = longestJobMs > (cordoned.size + 1) * HOUR;
    // A drained instance can go only in a call that asks for its weight, and no pacing can foresee those.
    const uneven = candidates.some(({ weight }) => weight !== candidates[0]?.weight);
    const late =
      ordered[firstLate(ordered.map(freeInMs), sinceProgressMs)] ??
      ordered.find((candidate) => (uneven || (starved && !cordoned.has(candidate.id))) && freeInMs(candidate) > HOUR);
    if (late) this.#survey.explain(late.id, 'outlasts-refresh');
  }
}
