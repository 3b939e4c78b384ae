// The types in the scripts' comments. Browsers never load this file.

type View = import('./view.js').View;
type Query = Record<string, string | number | boolean>;
/** Content is what an element may hold. False, null and empty text are left out. */
type Content = Node | string | number | boolean | Content[];
type Listener<E> = (event: E) => unknown;
type FieldEvent = Event & {target: HTMLInputElement};
type FormEvent = SubmitEvent & {target: HTMLFormElement};

interface Attributes {
  [name: string]: string | number | boolean | Listener<never>;
  input?: Listener<FieldEvent>;
  change?: Listener<FieldEvent>;
  submit?: Listener<FormEvent>;
  pointermove?: Listener<PointerEvent>;
}

interface Column<T> {
  title?: Content;
  /** The class of its cells. */
  kind?: string;
  /** The API's name for the order by this column. */
  sort?: string;
  cell: (item: T, items: T[]) => Content;
}

interface ListOptions<T> {
  columns: Column<T>[];
  /** What to say of no items. */
  empty: string;
  key: (item: T) => string;
  limit?: number;
  paged?: boolean;
  live?: boolean;
  /** Hears of each page. */
  loaded?: (page: API.Page<T>) => void;
  /** Hears that the rows no longer answer the question. */
  outdated?: () => void;
}

/** The parts of the admin API's JSON that the pages use. The Go package documents each field. */
declare namespace API {
  interface Page<T> { items: T[]; total?: number; more: boolean }
  interface Rates { inRate: number; outRate: number }
  interface Sample extends Rates { time: string; messages: number }
  interface Usage { used: number; limit: number }
  interface Counts { enqueued: number; dequeued: number; expired: number; deadLettered: number; dropped: number }
  interface Backlog { messages: number; inFlight: number; bytes: number; canRead: boolean; canManage: boolean }
  interface Member { id: string; address: string; role: string; reachable: boolean; lag: number }
  interface Link {
    name: string; peer?: string; address: string; duplex: boolean; dialed: boolean; up: boolean; error?: string; forwarded: number; received: number;
  }
  interface Abilities { seeAll?: boolean; readAll?: boolean; createQueues?: boolean; createTopics?: boolean; disconnect?: boolean }

  interface Stats {
    started: string; totals: Counts & {subscriptionResets: number};
    connections: number; scheduled: number; prepared: number; parked: number;
    memory: Usage; store: Usage; temp: Usage; schedule: Usage; disk: number; diskFull: boolean; links?: Link[];
  }
  interface Overview extends Rates {
    name: string; version?: string; trouble?: string; stats?: Stats; messages: number;
    store: {kind: string; role: string; location?: string; waiting?: string; members?: Member[]};
    connectors?: {name: string; uri: string}[];
    user?: string; guest?: boolean; signedIn?: boolean; can?: Abilities;
  }
  interface Destination extends Backlog, Counts, Rates {
    destination: string; consumers: number; producers: number; retrying: number; paused: boolean; deadLetters: boolean; canSend: boolean;
  }
  interface Subscription extends Backlog { clientId: string; name: string; destination: string; selector?: string; active: boolean }
  interface Connection {
    id: string; clientId?: string; user?: string; protocol: string; remoteAddress: string; since: string;
    producers: number; consumers: number; transactions: number; parked: number; slow: boolean;
  }
  interface Consumer {
    id: string; clientId?: string; remoteAddress: string; destination: string; selector?: string;
    prefetch: number; inFlight: number; settled: number; waiting: number; slow: boolean; stuck: boolean;
  }
  interface Message {
    id: string; ref?: string; destination: string; originalDestination?: string; replyTo?: string;
    correlationId?: string; type?: string; groupId?: string; groupSequence?: number; userId?: string;
    persistent: boolean; priority: number; redeliveries: number; timestamp: number; expiration?: number;
    properties?: Record<string, string>; propertyTypes?: Record<string, string>; canManage?: boolean; canRetry?: boolean;
    kind: string; body: string; size: number; truncated?: boolean; unreadable?: string;
  }
  interface Job { id: string; next: string; repeat: number; periodMillis?: number; cron?: string; message: Message; canCancel: boolean }
  interface DeadLetters {
    queue: string; origin?: string; cause: string; count: number; partial?: boolean; latest: number;
    exampleRef: string; upTo: string; canManage: boolean; canRetry: boolean;
  }

  interface Removal { messages: number; subscriptions: number; upTo: string }

  type Source = {queue?: string; clientId?: string; subscription?: string};
  type Selection = Source & {
    refs?: string[]; selector?: string; cause?: string; origin?: string; noOrigin?: boolean; all?: boolean; upTo?: string; limit?: number;
  };
  /** The answer to a POST. Only a count has upTo, and only a sign-in a session. */
  interface Outcome { count?: number; upTo?: string; session?: string }

  /** The items of each list, by its path. */
  interface Lists {
    destinations: Destination; subscriptions: Subscription; connections: Connection; consumers: Consumer;
    messages: Message; jobs: Job; 'dead-letters': DeadLetters;
  }
  /** The answer to each GET, by its path. */
  type Answers = {[Path in keyof Lists]: Page<Lists[Path]>} & {
    broker: Overview; history: Sample[]; destination: Destination; subscription: Subscription; message: Message; job: Job;
    removal: Removal;
  };
}
